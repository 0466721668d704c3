// Whether the preview stands beside the transcript. On a narrow screen it is a place of its own.

import { folderOf, may, update, viewsIn, watch } from "../server/state.js";
import { button } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { currentPlace, href } from "../ui/places.js";
import { previewPane } from "./pane.js";
import { troubleIn } from "./trouble.js";

const HIDDEN_KEY = "supervisor.previewHidden";
const MAX_PANES = 4;
const wide = matchMedia("(min-width: 68rem)");
/** The folders that have had an app. @type {Set<string>} */
const withViews = new Set();

wide.onchange = () => update({});

/** Once there was an app, its pane stays, so that a restart of the app moves nothing. */
function isOffered() {
  if (viewsIn(folderHere()).length || troubleIn(folderHere())) withViews.add(folderHere());
  return withViews.has(folderHere()) && may("workspace");
}

function folderHere() {
  const { name, rest } = currentPlace();
  return folderOf(name === "c" ? rest : "");
}

function isBeside() {
  return isOffered() && wide.matches && !localStorage.getItem(HIDDEN_KEY);
}

/** @param {AbortSignal} signal */
export function previewToggle(signal) {
  const toggle = () => {
    if (!wide.matches)
      location.hash = href("preview", "", { conversation: folderHere() || "main" });
    else if (isBeside()) localStorage.setItem(HIDDEN_KEY, "1");
    else localStorage.removeItem(HIDDEN_KEY);
    update({});
  };
  const node = button("Preview", toggle, { style: "bare collapsing", icon: "preview" });
  watch(signal, () => {
    node.hidden = !isOffered();
    node.ariaPressed = wide.matches ? String(isBeside()) : null;
  });
  return node;
}

/** Each folder's pane outlasts a visit to another page, so its app keeps its state.
 * @param {() => boolean} isInConversation */
export function previewColumn(isInConversation) {
  const node = el("aside", "beside");
  /** The one that was shown last stands last. @type {Map<string, {node: HTMLElement, end: AbortController}>} */
  const panes = new Map();
  watch(null, () => {
    node.hidden = !(isBeside() && isInConversation());
    if (node.hidden) return;
    const [folder, end] = [folderHere(), new AbortController()];
    const shown = panes.get(folder) ?? {
      node: node.appendChild(previewPane(end.signal, 0, { folder })),
      end,
    };
    panes.delete(folder);
    panes.set(folder, shown);
    for (const [name, pane] of panes) {
      pane.node.hidden = pane !== shown;
      if (panes.size <= MAX_PANES && name === folderOf(name)) continue;
      pane.end.abort();
      pane.node.remove();
      panes.delete(name);
    }
  });
  return node;
}
