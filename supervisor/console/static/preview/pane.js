// The agent's app in a frame, on an origin of its own, with Open and Share.

import { onEvents } from "../server/events.js";
import { folderOf, state, titleOf, viewsIn, watchValue } from "../server/state.js";
import { visibleName } from "../text/visible.js";
import { button, iconButton, select } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { empty, failure, loading } from "../ui/notes.js";
import { addressOf, portsBeside } from "./address.js";
import { share } from "./sharing.js";
import { troubleReport } from "./trouble.js";

// The app may do all but take the console's window elsewhere.
const SANDBOX =
  "allow-scripts allow-same-origin allow-forms allow-modals allow-popups allow-downloads";
const LINK_MS = 2000;
const filesChanged = new EventTarget();

export function reloadPreviews() {
  filesChanged.dispatchEvent(new Event("change"));
}

/** @param {AbortSignal} signal @param {number} wanted The port, or 0 for the default view.
 * @param {{folder?: string, onChoice?: (port: number) => void}} options With no `folder`, it offers all. */
export function previewPane(signal, wanted, { folder, onChoice }) {
  let port = wanted;
  let loads = 0;
  let isInUse = false;
  /** The ports that it does not move to by itself: those that its app has had beside it.
   * @type {Set<number>} */
  const lesser = new Set();
  /** @type {number[]} */
  let known = [];
  let linked = "";
  const picker = el("div", "grow pickers");
  const stage = el("div", "stage");
  const open = el(
    "a",
    { className: "button bare", target: "_blank", rel: "noopener noreferrer" },
    icon("open"),
    "Open",
  );
  const shareButton = button("Share", () => share(port), { icon: "link" });
  const again = iconButton("reload", "Reload the preview", reload);
  const bar = el("div", "bar", picker, again, open, shareButton);

  async function load() {
    const attempt = ++loads;
    if (!stage.querySelector("iframe")) fill(stage, loading());
    const content = await addressOf(port).then(frame, (error) => failure(error, load));
    if (attempt !== loads) return;
    [isInUse, linked, again.ariaPressed] = [false, `${portsBeside(port)}`, null];
    fill(stage, content);
  }

  /** The page that the frame is at now, which only its own origin can tell. */
  async function reload() {
    const shown = stage.querySelector("iframe");
    if (!shown || state.overview.origins === "http://localhost:*") return load();
    await renewLink();
    [isInUse, again.ariaPressed] = [false, null];
    shown.src = `${new URL(shown.src).origin}/?supervisor_link=reload`;
  }

  /** Gives this browser the cookie for the app's ports as they are now, and leaves the page alone. */
  async function renewLink() {
    if (state.overview.viewsAreOpen) return;
    linked = `${portsBeside(port)}`;
    const address = new URL(await addressOf(port));
    open.href = address.href;
    address.pathname = "/favicon.ico";
    const carrier = el("iframe", { hidden: true, src: address.href });
    carrier.setAttribute("sandbox", "allow-same-origin");
    document.body.append(carrier);
    await new Promise((resolve) => {
      carrier.onload = resolve;
      setTimeout(resolve, LINK_MS);
    });
    carrier.remove();
  }

  /** @param {string} address */
  function frame(address) {
    open.href = address;
    if (!state.overview.links && !state.overview.origins) {
      return empty(
        "preview",
        "It cannot be shown here",
        "This app has no origin apart from the console's. Choose Open, or open the console at `localhost`.",
      );
    }
    const node = el("iframe", { title: `Preview of port ${port}`, referrerPolicy: "no-referrer" });
    node.setAttribute("sandbox", SANDBOX);
    node.allow = "clipboard-write; fullscreen";
    node.src = address;
    return node;
  }

  /** @param {Overview["views"][0]} view */
  function ownerOf({ conversationId }) {
    return folder === undefined && folderOf(conversationId) ? titleOf(`${conversationId}`) : null;
  }

  function passOverOthers() {
    if (!known.includes(port)) return;
    for (const each of known) lesser.add(each);
    lesser.delete(port);
  }

  /** It follows its app to a new port, and waits for one that is restarting. @param {Overview["views"]} views */
  function offer(views) {
    const before = port;
    const ports = views.map((view) => view.port);
    if (!ports.includes(port)) passOverOthers();
    known = ports;
    if (wanted && !loads) passOverOthers();
    port = ports.find((each) => !lesser.has(each)) ?? port;
    const isNew = Boolean(port) && (!loads || port !== before);
    bar.hidden = !port;
    if (!port)
      return fill(
        stage,
        empty(
          "preview",
          "No app yet",
          "Ask the agent to start its dev server, and the app appears here.",
        ),
      );
    const listed = views.some((view) => view.port === port)
      ? views
      : [...views, { port, name: "not running" }];
    const control = select(
      listed.map((view) => [
        `${view.port}`,
        `Port ${view.port} · ${visibleName(ownerOf(view) ?? view.name ?? "app")}`,
      ]),
      `${port}`,
    );
    control.ariaLabel = "App";
    control.onchange = () => {
      port = Number(control.value);
      passOverOthers();
      if (onChoice) onChoice(port);
      else load();
    };
    fill(picker, control);
    if (isNew) load();
    else if (views.some((view) => view.port === port) && linked !== `${portsBeside(port)}`)
      renewLink().catch(() => {});
  }

  // An app with no hot reload shows a task's work only after a reload. One in use is left alone.
  function refresh() {
    isInUse ||= stage.contains(document.activeElement);
    if (isInUse) again.ariaPressed = "true";
    else if (port) reload().catch(() => {});
  }
  const noteUse = () =>
    setTimeout(() => {
      isInUse ||= stage.contains(document.activeElement);
    });
  addEventListener("blur", noteUse, { signal });
  let shownFolder = "";
  /** An app that has died is no view any more, and is still its folder's. */
  function here() {
    const view = views().find((each) => each.port === port);
    if (view) shownFolder = folderOf(view.conversationId);
    return folder ?? shownFolder;
  }
  const isOurEnd = (/** @type {LogEvent} */ event) =>
    event.kind === "end" && folderOf(event.conversationId) === here();
  onEvents(signal, (events) => events.some(isOurEnd) && refresh());
  filesChanged.addEventListener("change", refresh, { signal });
  const views = () => (folder === undefined ? state.overview.views : viewsIn(folder));
  watchValue(
    signal,
    () => views().map(({ name, port, conversationId }) => ({ name, port, conversationId })),
    offer,
  );
  return el(
    "section",
    { className: "preview", ariaLabel: "Preview" },
    bar,
    stage,
    troubleReport(signal, here),
  );
}
