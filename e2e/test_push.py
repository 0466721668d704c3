"""Web Push, from a question to the page, with a stand-in for the push service. Needs root."""

import base64
import json
import subprocess
from pathlib import Path

from playwright.sync_api import expect

from e2e.console import PHONE, address, button, watch_for_errors
from e2e.laptop import Laptop
from tests.support import puppet
from tests.support.running import eventually

# Chromium could subscribe only at Google's servers, so this gives the stand-in's address.
SUBSCRIBE = """keys => {
    PushManager.prototype.subscribe = async ({applicationServerKey}) => {
        window.subscribedWith = applicationServerKey;
        return {toJSON: () => ({endpoint: "https://site.test/push/phone", keys})};
    };
}"""
# Chromium forgets a notification if it is asked for the list while that one is being shown.
COUNT_SHOWN = """() => {
    const show = registration.showNotification.bind(registration);
    self.shownCount = 0;
    registration.showNotification = (...given) => show(...given).then(() => self.shownCount++);
}"""
SHOWN = """async () => (await registration.getNotifications()).map(n => [n.title, n.body])"""
TAP = """async () => {
    const [notification] = await registration.getNotifications();
    dispatchEvent(new NotificationEvent("notificationclick", {notification}));
}"""


def test_a_push_is_decrypted_elsewhere_and_opens_its_question(stack, browser, tmp_path):
    laptop = Laptop(stack)
    supervisor, pushes = laptop.start(), laptop.internet.pushes
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    program = ["node", Path(__file__).with_name("push_device.mjs")]
    device = stack.enter_context(subprocess.Popen(program, **pipes))

    def next_push():
        headers, body = eventually(lambda: pushes).pop(0)
        told = {"body": base64.b64encode(body).decode(), "authorization": headers["authorization"]}
        print(json.dumps(told), file=device.stdin, flush=True)
        return json.loads(device.stdout.readline())

    page = laptop.page(browser, stack, viewport=PHONE, permissions=["notifications"])
    errors, tools = watch_for_errors(page), page.context.new_cdp_session(page)
    registrations = []
    tools.on(
        "ServiceWorker.workerRegistrationUpdated",
        lambda e: registrations.extend(e["registrations"]),
    )
    tools.send("ServiceWorker.enable")
    page.goto(address(supervisor, "#/devices"))
    page.get_by_label("type its code").fill(supervisor.call("console_code")["code"].lower())
    page.screenshot(path=tmp_path / "sign-in.png")
    button(page, "Sign in").click()
    page.evaluate(SUBSCRIBE, json.loads(device.stdout.readline()))
    button(page, "Notify this device").click()
    button(page, "Send a test").click()
    test = next_push()
    assert json.loads(test["message"])["body"] == "Notifications work."
    assert (test["claims"]["aud"], test["key"]) == (
        "https://site.test",
        page.evaluate("subscribedWith"),
    )
    expect(page.get_by_text("Last delivered on")).to_be_visible()
    page.screenshot(path=tmp_path / "devices.png")
    assert tools.send("Page.getInstallabilityErrors") == {"installabilityErrors": []}

    where = supervisor.call(
        "conversation_new", title="Paint the page with key sk-123", checkout=False
    )
    supervisor.call("interaction_start", input="hello", conversationId=where["conversationId"])
    asked = puppet.question(supervisor)
    origin, ident = address(supervisor).removesuffix("/console"), registrations[0]["registrationId"]
    delivery = {"origin": origin, "registrationId": ident, "data": next_push()["message"]}
    (worker,) = page.context.service_workers
    worker.evaluate(COUNT_SHOWN)
    tools.send("ServiceWorker.deliverPushMessage", delivery)
    eventually(lambda: worker.evaluate("shownCount"))
    assert worker.evaluate(SHOWN) == [["Paint the page with key…", "It has a question for you."]]
    worker.evaluate(TAP)
    expect(page.locator(f'.question[data-question="{asked["id"]}"]')).to_be_in_viewport()
    assert puppet.questions(supervisor) == [asked]
    assert (page.evaluate("caches.keys()"), errors) == ([], [])

    button(page, "Menu").click()
    button(page, "Sign out").click()
    expect(page.get_by_label("type its code")).to_be_visible()
    assert supervisor.call("push_list") == {"devices": []}
