// The agent's app in a frame, on an origin of its own, with Open and Share.

import { onEvents } from "../server/events.js";
import { folderOf, state, titleOf, viewsIn, watchValue } from "../server/state.js";
import { visibleName } from "../text/visible.js";
import { button, iconButton, select } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { empty, failure, loading } from "../ui/notes.js";
import { addressOf } from "./address.js";
import { share } from "./sharing.js";

// The app may do all but take the console's window elsewhere.
const SANDBOX =
  "allow-scripts allow-same-origin allow-forms allow-modals allow-popups allow-downloads";
const filesChanged = new EventTarget();

export function reloadPreviews() {
  filesChanged.dispatchEvent(new Event("change"));
}

/** @param {AbortSignal} signal @param {number} wanted The port, or 0 for the default view.
 * @param {{folder?: string, onChoice?: (port: number) => void}} options With no `folder`, it offers all. */
export function previewPane(signal, wanted, { folder, onChoice }) {
  let port = wanted;
  let loads = 0;
  const picker = el("div", "grow pickers");
  const stage = el("div", "stage");
  const open = el(
    "a",
    { className: "button bare", target: "_blank", rel: "noopener noreferrer" },
    icon("open"),
    "Open",
  );
  const shareButton = button("Share", () => share(port), { icon: "link" });
  const bar = el(
    "div",
    "bar",
    picker,
    iconButton("reload", "Reload the preview", load),
    open,
    shareButton,
  );

  async function load() {
    const attempt = ++loads;
    if (!stage.querySelector("iframe")) fill(stage, loading());
    const content = await addressOf(port).then(frame, (error) => failure(error, load));
    if (attempt === loads) fill(stage, content);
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
    node.src = address;
    return node;
  }

  /** @param {Overview["views"][0]} view */
  function ownerOf({ conversationId }) {
    return folder === undefined && folderOf(conversationId) ? titleOf(`${conversationId}`) : null;
  }

  /** An app that is restarting keeps its place. @param {Overview["views"]} views */
  function offer(views) {
    const isNew = !loads && Boolean(port || views.length);
    port ||= views[0]?.port ?? 0;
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
      if (onChoice) onChoice(port);
      else load();
    };
    fill(picker, control);
    if (isNew) load();
  }

  // An app with no hot reload shows a task's work only after a reload. One in use is left alone.
  const refresh = () => port && !stage.contains(document.activeElement) && load();
  onEvents(signal, (events) => events.some((event) => event.kind === "end") && refresh());
  filesChanged.addEventListener("change", refresh, { signal });
  const views = () => (folder === undefined ? state.overview.views : viewsIn(folder));
  watchValue(
    signal,
    () => views().map(({ name, port, conversationId }) => ({ name, port, conversationId })),
    offer,
  );
  return el("section", { className: "preview", ariaLabel: "Preview" }, bar, stage);
}
