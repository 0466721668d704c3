// Keeping the state up to date. Events say when work has moved on, and a poll finds the rest:
// the agent's state, its views, and whether the supervisor answers at all.

import { clearToast } from "../ui/toast.js";
import { closeStream, onEvents, openStream, startFromNow } from "./events.js";
import { call, get, Refused } from "./requests.js";
import { hasConversations, state, update } from "./state.js";

const POLL_MS = 2000;
const PATIENCE_MS = 6000;
const POLLS_PER_FULL_REFRESH = 5;
const MILESTONES = ["prompt", "question", "answer", "end"];
const OUTCOMES = ["kept", "published"];
const SETTINGS = ["current_mode_update", "config_option_update", "usage_update"];

let answerCount = 0;

/** Loads the first state. It rejects if that fails, and may then be called again. */
export async function startSync() {
  const [caller, overview] = await Promise.all([get("/whoami"), get("/overview"), startFromNow()]);
  Object.assign(state, { caller, overview });
  Object.assign(state, await readWork());
  onEvents(null, (events) => events.some(changesWork) && refresh());
  document.addEventListener("visibilitychange", () => (document.hidden ? closeStream() : poll()));
  if (!document.hidden) openStream(overview.setup.heartbeat);
  refreshChanges();
  keepPolling();
}

/** Reads the questions, the conversations and the open interactions again. */
export const refresh = oneAtATime(async () => {
  const answersBefore = answerCount;
  const work = await readWork();
  // A list from before an answer would bring its question back. Another read follows the answer.
  if (answerCount === answersBefore) update(work);
});

/** Answers a question, and takes it off the page. @param {string} id @param {object} answer */
export async function answerQuestion(id, answer) {
  try {
    await call("question_answer", { id, ...answer });
    answerCount++;
    update({ questions: state.questions.filter((each) => each.id !== id) });
  } finally {
    refresh();
  }
}

export const refreshClosed = oneAtATime(async () => {
  update({ closed: (await call("conversation_list", { closed: true })).conversations });
});

export const refreshChanges = oneAtATime(async () => {
  if (state.overview.setup.servers) update({ changes: (await call("gateway_diff")).changes });
});

export const poll = oneAtATime(async () => {
  const was = { reachable: state.reachable, agent: state.overview.agent.state };
  try {
    const overview = await get("/overview", { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!was.reachable) clearToast();
    update({ overview, reachable: true });
  } catch (error) {
    // The token was revoked or has expired, and a new start leads to the sign-in form.
    if (error instanceof Refused && error.status === 401) return location.reload();
    closeStream();
    return update({ reachable: false });
  }
  if (!document.hidden) openStream(state.overview.setup.heartbeat);
  if (document.hidden || !was.reachable || was.agent !== state.overview.agent.state) refresh();
});

/** A hidden tab has no stream, since a browser allows only six connections to one server. */
async function keepPolling() {
  for (let round = 1; ; round++) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    const isBusy = state.pending.length > 0 || state.questions.length > 0;
    if (document.hidden && state.overview.setup.sleeps && !isBusy) continue; // It may sleep.
    await poll();
    if (!state.reachable) continue;
    const isDue = round % POLLS_PER_FULL_REFRESH === 0;
    if (isDue || state.pending.some((each) => each.phase === "queued")) refresh();
    if (isDue) refreshChanges();
  }
}

async function readWork() {
  const options = { signal: AbortSignal.timeout(5 * PATIENCE_MS) };
  const ours = hasConversations();
  const [{ questions = [] }, listed, open] = await Promise.all([
    call("question_list", {}, options),
    ours ? call("conversation_list", {}, options) : { conversations: [] },
    ours ? call("interaction_list", { state: "pending", limit: 1000 }, options) : null,
  ]);
  return {
    questions,
    conversations: listed.conversations,
    pending: open?.interactions.reverse() ?? [],
  };
}

/** @param {LogEvent} event */
function changesWork({ kind, data }) {
  return (
    MILESTONES.includes(kind) ||
    SETTINGS.includes(data.sessionUpdate) ||
    OUTCOMES.includes(data.code)
  );
}

/**
 * Calls that come during a run share one more run, so each caller sees a result that is newer than
 * its call. A failure is left to the next poll.
 * @param {() => Promise<unknown>} task
 */
function oneAtATime(task) {
  /** @type {Promise<unknown>} */
  let last = Promise.resolve();
  let isQueued = false;
  return () => {
    if (isQueued) return last;
    isQueued = true;
    last = last.then(() => {
      isQueued = false;
      return task().catch(() => {});
    });
    return last;
  };
}
