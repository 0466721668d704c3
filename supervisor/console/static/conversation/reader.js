// A conversation's transcript on the page. It opens at the end, and reads back as the user scrolls.

import { waitingQuestions } from "../questions/waiting.js";
import { Refused } from "../server/requests.js";
import { state, watch } from "../server/state.js";
import { button } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { empty, failure, loading } from "../ui/notes.js";
import { History } from "./history.js";
import { Scroller } from "./scroller.js";
import { Turns } from "./turns.js";

const READ_AHEAD = "1200px 0px 0px 0px";
const MAX_STEPS_TO_A_GOAL = 50;

/** @param {AbortSignal} signal @param {string} id
 * @param {URLSearchParams} query It may name the `task` or the `question` at which to open. */
export function transcriptOf(signal, id, query) {
  let goal = ["task", "question"]
    .flatMap((key) => (query.has(key) ? `[data-${key}="${CSS.escape(query.get(key) ?? "")}"]` : []))
    .at(-1);
  let steps = 0;
  const history = new History(signal, id, drawSoon);
  const turns = new Turns(signal);
  const start = el("div", "earlier");
  /** @type {"never" | "reading" | "idle" | "failed"} */
  let reading = "never";
  let hasOpened = false;
  let isDue = false;
  // A question that is open already may lie before what has been read. A later one comes by the
  // stream, and must not appear at the foot first and then move.
  const early = new Set(state.questions.map((question) => question.id));
  const waiting = waitingQuestions(signal, (question) => {
    if (question.conversationId !== id) return false;
    if (!hasOpened) return reading !== "failed";
    return history.transcript.questions.has(question.id) || !early.has(question.id);
  });
  const welcome = empty(
    "agent",
    "What should the agent do?",
    "Give it a task below. You see each step here, answer what it asks, and can read the diff when it is done.",
  );
  const scroller = new Scroller(
    signal,
    el("div", "column", start, welcome, turns.node, waiting.node),
  );
  const sight = new IntersectionObserver(
    (entries) => entries.at(-1)?.isIntersecting && reading === "idle" && readEarlier(),
    { root: scroller.region, rootMargin: READ_AHEAD },
  );

  function draw() {
    isDue = false;
    if (scroller.isFollowing && reading === "idle") history.trim();
    if (hasOpened) turns.draw(history.transcript);
    waiting.draw();
    start.hidden = history.isWhole;
    welcome.hidden =
      !history.isWhole || history.transcript.blockCount > 0 || state.questions.length > 0;
  }

  function drawSoon() {
    if (!isDue) requestAnimationFrame(draw);
    isDue = true;
  }

  async function readEarlier() {
    if (reading === "reading" || history.isWhole) return;
    reading = "reading";
    const isFirst = !hasOpened;
    fill(start, loading());
    try {
      const add = await history.readEarlier(isFirst);
      [reading, hasOpened] = ["idle", true];
      scroller.growAtStart(() => {
        add();
        fill(start, button("Show earlier steps", readEarlier, { style: "bare" }));
        draw();
      });
      const found = goal && scroller.region.querySelector(goal);
      if (found) scroller.reveal(found);
      if (found || ++steps > MAX_STEPS_TO_A_GOAL || signal.aborted) goal = undefined;
      if (goal || (isFirst && history.isShort)) readEarlier();
      sight.unobserve(start); // Observing it anew tells whether it is still near.
      if (!signal.aborted) sight.observe(start);
    } catch (error) {
      reading = "failed";
      const isUnknown = error instanceof Refused && error.status === 400;
      fill(
        start,
        isUnknown
          ? empty("search", "No such conversation", "Choose one from the list.")
          : failure(error, readEarlier),
      );
    }
  }

  watch(signal, drawSoon);
  signal.addEventListener("abort", () => sight.disconnect());
  welcome.hidden = true;
  readEarlier();
  return scroller;
}
