// The frame around every view, and going from one place to another.

import { previewColumn } from "../preview/beside.js";
import { hasConversations, state, update, watchValue } from "../server/state.js";
import { button, hasKeyboard } from "../ui/controls.js";
import { el, fill, focusOn } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { currentPlace, href } from "../ui/places.js";
import { clearToast } from "../ui/toast.js";
import { banner } from "./banner.js";
import { isConversation, viewOf } from "./routes.js";
import { recentConversations, sidebar } from "./sidebar.js";
import { setDrawer, waitingCount } from "./topbar.js";

/** @param {HTMLElement} root */
export function showFrame(root) {
  const stage = el("div", "place");
  const news = el("div", { className: "unseen", role: "status" });
  let visit = new AbortController();

  /** Focusing the box on a phone would bring up its keyboard. */
  function focusView() {
    /** @type {HTMLElement | null} */
    const box = stage.querySelector(".composer textarea, input.query");
    if (box && hasKeyboard.matches) box.focus();
    else focusOn(stage);
  }

  function go() {
    if (!currentPlace().name && hasConversations())
      history.replaceState(null, "", href("c", firstConversation()));
    visit.abort();
    visit = new AbortController();
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    clearToast();
    setDrawer(false);
    fill(stage, viewOf(visit.signal, currentPlace()));
    update({});
    focusView();
  }

  const scrim = el("div", { className: "scrim", onclick: () => setDrawer(false) });
  const skip = button("Skip to the page", focusView, { style: "skip" });
  const preview = previewColumn(() => isConversation(currentPlace()));
  fill(root, skip, sidebar(), scrim, el("main", "", banner(), stage), preview, news);
  watchValue(null, waitingCount, (waiting) => {
    document.title = waiting ? `(${waiting}) Supervisor` : "Supervisor";
    news.textContent = waiting ? `${count(waiting, "question")} in the inbox` : "";
  });
  addEventListener("hashchange", go);
  addEventListener("keydown", (event) => event.key === "Escape" && setDrawer(false));
  addEventListener("keydown", ignoreHeldEnter);
  matchMedia("(min-width: 48rem)").onchange = () => setDrawer(false);
  go();
}

/** It would undo and redo a task by turns, or stop one task after another.
 * @param {KeyboardEvent} event */
function ignoreHeldEnter(event) {
  const isOnButton = event.target instanceof HTMLButtonElement;
  if (event.repeat && event.key === "Enter" && isOnButton) event.preventDefault();
}

/** The one that waits for an answer, or else the one that was used last. */
function firstConversation() {
  const asking = state.questions.find((question) => question.conversationId);
  return asking?.conversationId ?? recentConversations()[0]?.id ?? "main";
}
