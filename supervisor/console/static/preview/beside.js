// Whether the preview stands beside the transcript. On a narrow screen it is a place of its own.

import { may, state, update, watch } from "../server/state.js";
import { button } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { href } from "../ui/places.js";
import { previewPane } from "./pane.js";

const HIDDEN_KEY = "supervisor.previewHidden";
const wide = matchMedia("(min-width: 68rem)");
let hasHadViews = false;

wide.onchange = () => update({});

/** Once there was an app, its pane stays, so that a restart of the app moves nothing. */
function isOffered() {
  hasHadViews ||= state.overview.views.length > 0;
  return hasHadViews && may("workspace");
}

function isBeside() {
  return isOffered() && wide.matches && !localStorage.getItem(HIDDEN_KEY);
}

/** @param {AbortSignal} signal */
export function previewToggle(signal) {
  const toggle = () => {
    if (!wide.matches) location.hash = href("preview");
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

/** The pane outlasts a change of conversation, so the app keeps its state.
 * @param {() => boolean} isInConversation */
export function previewColumn(isInConversation) {
  const node = el("aside", "beside");
  /** @type {AbortController | null} */
  let shown = null;
  watch(null, () => {
    node.hidden = !(isBeside() && isInConversation());
    if (!isBeside()) {
      shown?.abort();
      shown = null;
      fill(node);
    } else if (!shown && !node.hidden) {
      shown = new AbortController();
      fill(node, previewPane(shown.signal, 0));
    }
  });
  return node;
}
