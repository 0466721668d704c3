// The devices that get notifications, and signing another one in.

import { call } from "../server/requests.js";
import { deviceName } from "../server/session.js";
import { state } from "../server/state.js";
import { keyOf } from "../server/storage.js";
import { visibleName } from "../text/visible.js";
import { button, copyField, dialog } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { time } from "../ui/format.js";
import { badge, note } from "../ui/notes.js";
import { announce } from "../ui/toast.js";
import { lines, liveList, page, section } from "./layout.js";

const WORKER = "/_supervisor/console/service_worker.js";
const ABOUT =
  "A notification tells you when the agent asks something, and when a task ends. A tap opens it here, and never answers.";

// The page's policy lets no other URL become a script.
const policy = /** @type {Json} */ (window).trustedTypes?.createPolicy("worker", {
  createScriptURL: () => WORKER,
});

/** @type {View} */
export function devicesView(signal) {
  const isOwn = (/** @type {Json} */ { id }) => id === localStorage.getItem(keyOf("device"));
  const turnOn = button("Notify this device", () => subscribe().then(list.reload), {
    style: "primary",
    icon: "bell",
  });
  const obstacle = whyNoPush();
  turnOn.hidden = true;
  const list = liveList(signal, {
    async load() {
      const { devices } = await call("push_list");
      turnOn.hidden = Boolean(obstacle) || devices.some(isOwn);
      return devices;
    },
    empty: "No device gets notifications yet.",
    row: (device) => {
      const act = (/** @type {string} */ tool) =>
        call(tool, { id: device.id }).finally(list.reload);
      const test = () => act("push_test").then(() => announce("Its push service has taken it."));
      const name = el(
        "span",
        "",
        visibleName(device.name),
        " ",
        isOwn(device) && badge("this one", "plain"),
      );
      return [
        lines(name, delivery(device.lastDelivery)),
        el(
          "div",
          "row",
          button("Send a test", test),
          button("Remove", () => act("push_unsubscribe")),
        ),
      ];
    },
  });
  const another = section(
    "Sign in another device",
    el(
      "p",
      "quiet",
      "Open this console there, and type a code. An app on a Home Screen needs one too, as it shares nothing with the browser.",
    ),
    el("div", "", button("Make a code", showCode, { icon: "key" })),
  );
  return page(
    signal,
    "Devices",
    "",
    section(
      "Notifications",
      el("p", "quiet", ABOUT),
      list.node,
      obstacle ? note("plain", obstacle) : el("div", "", turnOn),
    ),
    state.overview.links && another,
  );
}

/** @param {Json} last */
function delivery(last) {
  if (!last) return "Nothing has been sent yet.";
  return last.error
    ? el("span", "bad", "Failed on ", time(last.at), `. ${last.error}`)
    : el("span", "", "Last delivered on ", time(last.at));
}

function whyNoPush() {
  if (!isSecureContext) return "Notifications need HTTPS. Open the console at an https address.";
  if ("PushManager" in window && "serviceWorker" in navigator) return "";
  return "This browser has no Web Push here. On an iPhone or iPad, choose Share and then Add to Home Screen, and open it from there.";
}

async function subscribe() {
  // This comes first, as Safari asks only in direct answer to a tap.
  if ((await Notification.requestPermission()) !== "granted")
    throw new Error("This browser blocks notifications from here. Allow them in its settings.");
  const { key } = await call("push_key");
  const registration = await navigator.serviceWorker.register(
    policy?.createScriptURL("") ?? WORKER,
  );
  const worker = registration.active ? null : (registration.installing ?? registration.waiting);
  while (worker && !["activated", "redundant"].includes(worker.state))
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true }));
  await (await registration.pushManager.getSubscription())?.unsubscribe(); // Its key may be another's.
  const options = { userVisibleOnly: true, applicationServerKey: key };
  const subscription = await registration.pushManager.subscribe(options).catch((error) => {
    throw new Error(`This browser could not subscribe at its push service: ${error.message}`);
  });
  const { endpoint, keys } = subscription.toJSON();
  const { id } = await call("push_subscribe", { endpoint, ...keys, name: deviceName() });
  localStorage.setItem(keyOf("device"), id);
}

async function showCode() {
  const { code, url } = await call("console_code");
  dialog(
    "Sign in another device",
    el("p", "sign-in-code mono", code),
    copyField("The address with the code", url),
    el("small", "", "It works once, for two minutes, and gives all that you may do here."),
  );
}
