// The main view for the kinds `demo` and `mcp`, which keep their own history and have no events.

import { previewToggle } from "../preview/beside.js";
import { composer } from "../prompts/composer.js";
import { onLetter } from "../prompts/outbox.js";
import { waitingQuestions } from "../questions/waiting.js";
import { call } from "../server/requests.js";
import { state, update, watch } from "../server/state.js";
import { poll } from "../server/sync.js";
import { topbar } from "../shell/topbar.js";
import { button } from "../ui/controls.js";
import { arrange, el } from "../ui/dom.js";
import { empty, note } from "../ui/notes.js";
import { Run } from "./run.js";
import { Scroller } from "./scroller.js";

const PAGE = 20;
const MAX_RUNS = 1000;
// Each wait holds one of the six connections that a browser allows.
const MAX_WAITS = 2;

/** They outlast the view, since an agent need not list them. Oldest first. @type {Run[]} */
let runs = [];
/** @type {number | null} */
let launch = null;
/** Those that were running and are older than the pages read so far. @type {Run[]} */
let stragglers = [];
/** The oldest id that was paged to, if there may be older ones. @type {string | undefined} */
let pagedTo;
const all = () => [...stragglers, ...runs];
const redraw = () => update({});

/** @type {View} */
export function runsView(signal) {
  const list = el("div", "turns");
  const earlier = el("div", "earlier", button("Show earlier tasks", readOlder, { style: "bare" }));
  const welcome = empty(
    "agent",
    "What should the agent do?",
    "Give it a task below, and its output appears here.",
  );
  const away = note(
    "plain",
    "This agent keeps its own history, which is shown when it is running.",
  );
  const scroller = new Scroller(
    signal,
    el("div", "column", earlier, away, welcome, list, waitingQuestions(signal).node),
  );
  /** @type {Overview | null} */
  let seen = null;

  async function readOlder() {
    const { interactions } = await call("interaction_list", { before: pagedTo, limit: PAGE });
    pagedTo = interactions.length === PAGE ? interactions.at(-1).interactionId : undefined;
    scroller.growAtStart(() => {
      const page = learn(interactions);
      stragglers = stragglers.filter((run) => !page.includes(run));
      runs = [...page, ...runs];
      redraw();
    });
  }

  watch(signal, () => {
    const { agent } = state.overview;
    if (seen !== state.overview) takeIn(state.overview);
    seen = state.overview;
    if (state.reachable && agent.state === "ready") readOutputs(signal);
    for (const run of all()) run.draw();
    arrange(
      list,
      all().map((run) => run.node),
    );
    earlier.hidden = !pagedTo;
    away.hidden = agent.state === "ready";
    welcome.hidden = runs.length > 0 || !away.hidden || state.questions.length > 0;
  });
  const box = composer(signal, {
    name: "main",
    pending: () =>
      all()
        .filter((run) => run.isPending)
        .map((run) => run.interaction),
  });
  onLetter(signal, "sent", ({ said: { input } }, { interactionId }) => {
    const started = {
      interactionId,
      input,
      state: "pending",
      startedAt: new Date().toISOString(),
    };
    if (!find(interactionId)) runs = [...runs, new Run(started, redraw)].slice(-MAX_RUNS);
    const run = find(interactionId);
    if (run?.reading === "unasked") run.reading = "wanted";
    redraw();
    scroller.follow();
    poll();
  });
  return el("div", "view", topbar(signal, "Tasks", previewToggle(signal)), scroller.node, box);
}

/** @param {string} id */
function find(id) {
  return all().find((run) => run.interaction.interactionId === id);
}

/** The runs of a list, oldest first. Those that are known are brought up to date.
 * @param {Interaction[]} listed Newest first. */
function learn(listed) {
  return listed.toReversed().map((interaction) => {
    const known = find(interaction.interactionId);
    if (known && interaction.state !== "pending") known.interaction = interaction;
    return known ?? new Run(interaction, redraw);
  });
}

/** @param {Overview} overview */
function takeIn({ agent, interactions }) {
  if (agent.pid && agent.pid !== launch) {
    // A new launch may use the same ids again.
    [launch, runs, stragglers, pagedTo] = [agent.pid, [], [], undefined];
  }
  const added = learn(interactions ?? []).filter((run) => !all().includes(run));
  if (added.length === PAGE) {
    // There may be a gap before a page that is all new, so paging starts again from that page.
    [runs, pagedTo] = [[], added[0]?.interaction.interactionId];
    readStragglers();
  }
  runs = [...runs, ...added].slice(-MAX_RUNS);
}

async function readStragglers() {
  const filter = { state: "pending", before: pagedTo, limit: MAX_RUNS };
  const page = await call("interaction_list", filter).catch(() => null);
  stragglers = learn(page?.interactions ?? []).filter((run) => !runs.includes(run));
  redraw();
}

/** @param {AbortSignal} signal */
function readOutputs(signal) {
  const reading = all().filter((run) => run.reading === "reading");
  const wanted = all().filter((run) => run.reading === "wanted");
  const waits = reading.filter((run) => run.isPending).length;
  for (const run of wanted
    .filter((each) => each.isPending)
    .reverse()
    .slice(0, Math.max(MAX_WAITS - waits, 0)))
    run.read(signal);
  if (reading.length === waits) wanted.find((run) => !run.isPending)?.read(signal);
}
