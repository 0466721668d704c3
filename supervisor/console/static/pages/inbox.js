// All that waits for the user: questions, and tools that have changed.

import { questionCard } from "../questions/card.js";
import { changeCard } from "../questions/changes.js";
import { state, watch } from "../server/state.js";
import { refreshChanges } from "../server/sync.js";
import { el, keyed } from "../ui/dom.js";
import { empty } from "../ui/notes.js";
import { href } from "../ui/places.js";
import { page } from "./layout.js";

/** @type {View} */
export function inboxView(signal) {
  const [questions, changes] = [el("div", "stack"), el("div", "stack")];
  const showQuestions = keyed(questions, (/** @type {Question} */ question) =>
    questionCard(question, { withOrigin: true }),
  );
  const showChanges = keyed(changes, changeCard);
  const back = el("a", { className: "button", href: href("") }, "Back to the agent");
  const nothing = empty(
    "inbox",
    "Nothing waits for you",
    "When the agent asks something, it appears here and in the tab's title.",
    back,
  );
  watch(signal, () => {
    showQuestions(state.questions);
    showChanges(state.changes);
    nothing.hidden = state.questions.length + state.changes.length > 0;
  });
  refreshChanges();
  return page(signal, "Inbox", "", el("div", "inbox", questions, changes), nothing);
}
