// The start of the inbox, shown at the foot of a conversation.

import { state, watch } from "../server/state.js";
import { el, keyed, setText } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { href } from "../ui/places.js";
import { questionCard } from "./card.js";

const MAX_SHOWN = 2;

/** @param {AbortSignal} signal
 * @param {(question: Question) => boolean} isShownAbove */
export function waitingQuestions(signal, isShownAbove = () => false) {
  const cards = el("div", "stack");
  const heading = el("h2", "", "In your inbox");
  const more = el("a", { href: href("inbox") });
  const show = keyed(cards, (/** @type {Question} */ q) => questionCard(q, { withOrigin: true }));
  const draw = () => {
    const questions = state.questions.filter((question) => !isShownAbove(question));
    const rest = Math.max(questions.length - MAX_SHOWN, 0);
    const others = [
      rest && count(rest, "more question"),
      state.changes.length && count(state.changes.length, "changed tool"),
    ].filter(Boolean);
    show(questions.slice(0, MAX_SHOWN));
    heading.hidden = !questions.length;
    more.hidden = !others.length;
    setText(more, `See ${others.join(" and ")} in the inbox`);
  };
  watch(signal, draw);
  return { node: el("div", "waiting", heading, cards, more), draw };
}
