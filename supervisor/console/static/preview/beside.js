// Whether the preview stands beside the transcript. On a narrow screen it is a place of its own.

import { folderOf, may, update, viewsIn, watch } from "../server/state.js";
import { button } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { currentPlace, href } from "../ui/places.js";
import { previewPane } from "./pane.js";

const HIDDEN_KEY = "supervisor.previewHidden";
const wide = matchMedia("(min-width: 68rem)");
/** The folders that have had an app. @type {Set<string>} */
const withViews = new Set();

wide.onchange = () => update({});

/** Once there was an app, its pane stays, so that a restart of the app moves nothing. */
function isOffered() {
  if (viewsIn(folderHere()).length) withViews.add(folderHere());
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
    if (!wide.matches) location.hash = href("preview", viewsIn(folderHere())[0]?.port);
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

/** The pane outlasts a visit to another page, so the app keeps its state.
 * @param {() => boolean} isInConversation */
export function previewColumn(isInConversation) {
  const node = el("aside", "beside");
  /** @type {AbortController | null} */
  let shown = null;
  let folder = "";
  watch(null, () => {
    node.hidden = !(isBeside() && isInConversation());
    if (isInConversation() && (node.hidden || folder !== folderHere())) {
      shown?.abort();
      shown = null;
      fill(node);
    }
    if (!shown && !node.hidden) {
      folder = folderHere();
      shown = new AbortController();
      fill(node, previewPane(shown.signal, 0, { folder }));
    }
  });
  return node;
}
