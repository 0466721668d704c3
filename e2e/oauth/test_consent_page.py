"""The consent page in Chromium."""

import contextlib
import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from e2e.oauth import TOKEN, Deployment
from e2e.oauth.owner import button, decide, sign_in
from tests.support.oauth import CALLBACK, ManualClient, authorization_parameters, query_of


@pytest.fixture(scope="module")
def deployment(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("supervisor")
    with contextlib.closing(Deployment(world, folder, "ports.edge")) as deployment:
        yield deployment


def consent_url(deployment, name="Tester", redirect=CALLBACK, **changes):
    client = ManualClient(deployment.supervisor, client_name=name, redirect_uris=[redirect])
    query = authorization_parameters(client.id, deployment.url) | {"redirect_uri": redirect}
    return f"{deployment.console}/oauth/authorize?{urlencode(query | changes)}"


def open_signed_in(page, url):
    page.goto(url)
    page.evaluate("token => localStorage.setItem('supervisor.token', token)", TOKEN)
    page.reload()
    expect(page.locator("#consent")).to_be_visible()


def scope(page, name):
    return page.locator(f"input[value={name}]")


def redeem(deployment, asked_url, sent_url):
    client = ManualClient(deployment.supervisor)
    ident = query_of(asked_url)["client_id"]
    return client.redeem(query_of(sent_url)["code"], client_id=ident, resource=None).json()


def test_the_token_has_the_scopes_that_the_owner_ticks(deployment, page):
    open_signed_in(page, url := consent_url(deployment, scope="read run admin"))
    expect(scope(page, "admin")).not_to_be_checked()
    expect(page.locator("#warnings")).to_contain_text("the scope run amounts to admin")
    scope(page, "run").uncheck()
    expect(page.locator("#warnings")).to_be_empty()
    scope(page, "answer").check()
    assert redeem(deployment, url, decide(page))["scope"] == "read answer"


def test_a_clients_name_is_text_and_unverified(deployment, page):
    name = "<img src=x onerror=alert(1)><b>Claude</b>"
    open_signed_in(page, consent_url(deployment, name))
    expect(page.locator("dd").first).to_contain_text(f"{name} Unverified name")
    expect(page.locator("#place")).to_have_text("client.test")


@pytest.mark.parametrize("choice", ["Allow", "Deny"])
def test_a_pasted_token_leaves_the_browsers_sign_in_as_it_was(deployment, page, choice):
    def sign_ins():
        return [t for t in deployment.supervisor.call("token_list")["tokens"] if not t["client"]]

    before = sign_ins()
    page.goto(url := consent_url(deployment))
    sign_in(page)
    decide(page, choice)
    page.goto(url)
    expect(page.locator("#sign-in")).to_be_visible()
    stored = page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")
    assert ("supervisor.token" in stored, TOKEN in stored, sign_ins()) == (False, False, before)


def test_a_wrong_token_and_one_without_admin_are_told_so(deployment, page):
    page.goto(consent_url(deployment))
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("That token is wrong")
    lesser = deployment.supervisor.call("token_create", name="reader", scopes=["read"])
    sign_in(page, lesser["token"])
    expect(page.locator("#sign-in")).to_contain_text("without the scope admin")


def test_signing_in_from_another_tab_carries_the_page_on(deployment, page):
    page.goto(url := consent_url(deployment))
    expect(page.locator("#sign-in")).to_be_visible()
    with page.context.new_page() as other:
        open_signed_in(other, url)
    expect(page.locator("#consent")).to_be_visible()


def test_no_button_is_live_until_the_page_has_been_in_front_for_a_moment(deployment, page):
    open_signed_in(page, consent_url(deployment))
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.reload()
    expect(page.locator("#consent")).to_be_visible()
    for _ in ("after loading", "after coming to the front"):
        page.clock.run_for(500)
        expect(page.locator("button:enabled")).to_have_count(0)
        page.clock.run_for(1000)
        expect(button(page, "Allow")).to_be_enabled()
        page.evaluate("dispatchEvent(new Event('focus'))")


def test_another_page_cannot_frame_it(deployment, page):
    open_signed_in(page, url := consent_url(deployment))
    page.goto("https://client.test/")
    frame = "src => document.body.append(Object.assign(document.createElement('iframe'), {src}))"
    with page.expect_event("requestfailed") as failed:
        page.evaluate(frame, url)
    assert failed.value.failure == "net::ERR_BLOCKED_BY_RESPONSE"


def open_pop_up(page, url):
    page.goto("https://client.test/")
    with page.context.expect_page() as opened:
        page.evaluate("url => { window.held = open(url) }", url)
    sign_in(opened.value)
    expect(opened.value.locator("#consent")).to_be_visible()
    return opened.value


def test_a_client_in_a_pop_up_can_report_to_its_opener(deployment, page):
    pop_up = open_pop_up(page, consent_url(deployment))
    assert page.evaluate("held.closed") is False
    sent = decide(pop_up)
    pop_up.evaluate("opener.reported = location.href")
    assert page.evaluate("reported") == sent


def test_an_opener_cannot_swap_the_request_that_the_owner_has_read(deployment, page):
    pop_up = open_pop_up(page, consent_url(deployment, redirect="https://claude.ai/callback"))
    page.evaluate("url => { held.location = url }", consent_url(deployment))
    expect(pop_up.locator("#sign-in")).to_be_visible()
    sign_in(pop_up)
    expect(pop_up.locator("#refused")).to_contain_text("may have swapped them")
    expect(pop_up.get_by_role("button")).to_have_count(0)


def test_if_an_app_does_not_open_a_link_leads_to_it(deployment, page):
    open_signed_in(page, consent_url(deployment, redirect="unclaimed-app://oauth/callback"))
    button(page, "Allow").click()
    link = page.get_by_role("link", name="go on to the client")
    expect(link).to_have_attribute("href", re.compile(r"^unclaimed-app://oauth/callback\?code="))


def test_a_bad_request_is_explained_before_any_sign_in(deployment, page):
    page.goto(consent_url(deployment, redirect=f"{deployment.origin}/callback"))
    expect(page.locator("#refused")).to_contain_text("one of this machine's own addresses")
    expect(page.get_by_role("button")).to_have_count(0)


def test_consent_can_be_given_after_a_restart(deployment, page):
    open_signed_in(page, url := consent_url(deployment))
    deployment.close()
    button(page, "Allow").click()
    expect(page.get_by_role("alert")).to_contain_text("Try again")
    deployment.start()
    assert redeem(deployment, url, decide(page))["scope"] == "read run"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_a_phone_and_breaks_no_rule_of_its_own_policy(deployment, page, tmp_path, scheme):
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.set_viewport_size({"width": 320, "height": 640})
    page.emulate_media(color_scheme=scheme)
    redirect = f"https://claude.ai.{'long.' * 12}client.test/{'x' * 200}"
    open_signed_in(page, consent_url(deployment, "W" * 60, redirect, scope="read run answer"))
    page.get_by_text("Full address").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert button(page, "Allow").bounding_box()["height"] >= 44
    assert complaints == []
