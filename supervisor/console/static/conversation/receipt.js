// The end of a task: how it ended, its receipt, and the files that it changed.

import { call } from "../server/requests.js";
import { visibleName } from "../text/visible.js";
import { Fold } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { count, duration, time } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { badge, failure, note, sentence } from "../ui/notes.js";
import { changedFiles } from "./changed_files.js";
import { figures } from "./figures.js";

/** @import { Block, Turn } from "./transcript.js" */

/** @type {Record<string, string>} */
const WHY_CUT_SHORT = {
  max_tokens: "The model reached its limit of tokens.",
  max_turn_requests: "The agent reached its limit of steps.",
};
/** Receipts are read one after another, which leaves connections free for what the user does. */
let queue = Promise.resolve();

/** The receipt is read when it comes into view.
 * @param {AbortSignal} signal @param {Turn} turn @param {Block} end */
export function ending(signal, { id, blocks: [first] }, { data, time: endedAt }) {
  const took = first?.type === "prompt" && `in ${duration(first.time, endedAt)}`;
  const outcome =
    data.state === "completed"
      ? [icon("done"), el("strong", "", "Done"), took && el("span", "quiet", took)]
      : [
          icon(data.state === "cancelled" ? "stop" : "warning"),
          el("strong", "", data.state === "cancelled" ? "Stopped" : "Failed"),
        ];
  const fold = new Fold(`outcome ${data.state}`);
  const files = el("div");
  const show = (/** @type {string} */ facts, /** @type {() => Child[]} */ body) =>
    fold.show([...outcome, el("span", "clip quiet", facts), el("span", "label", "Receipt")], body);

  async function read() {
    try {
      const receipt = await call("interaction_receipt", { interactionId: id }, { signal });
      const changes = receipt.files && (await changedFiles(signal, String(id)));
      show(factsOf(receipt, changes), () => partsOf(receipt, endedAt));
      fill(files, changes);
    } catch (error) {
      show("", () => [el("p", "quiet", "The receipt could not be read.")]);
      fill(files, failure(error, read));
    }
  }

  const node = el(
    "div",
    "receipt",
    show("", () => [el("p", "quiet", "Loading…")]),
    files,
  );
  let isNear = false;
  const sight = new IntersectionObserver(
    (entries) => {
      isNear = entries.at(-1)?.isIntersecting ?? false;
      queue = queue.then(async () => {
        if (!isNear || signal.aborted) return;
        isNear = false;
        sight.disconnect();
        await read();
      });
    },
    { scrollMargin: "600px" },
  );
  sight.observe(node);
  signal.addEventListener("abort", () => sight.disconnect());
  const why = WHY_CUT_SHORT[data.stopReason] ?? `It was cut short (${data.stopReason}).`;
  const trouble = data.error
    ? note("bad", data.error)
    : data.stopReason && note("wait", `${why} Send another prompt to go on.`);
  return el("div", "stack", trouble, node);
}

/** @param {Json} receipt @param {Node | null} changes */
function factsOf({ toolCalls, hosts, usage, files }, changes) {
  const facts = [
    toolCalls.length && count(toolCalls.length, "tool call"),
    hosts?.length && count(hosts.length, "host"),
    usage?.totalTokens && count(usage.totalTokens, "token"),
    files && !changes && "no file changed",
  ];
  return facts.flatMap((fact) => (fact ? `· ${fact}` : [])).join(" ");
}

/** @param {Json} receipt @param {string} endedAt */
function partsOf(
  { interactionId, files, toolCalls, hosts, usage, questions, views, reported, notes },
  endedAt,
) {
  const shared = usage?.shared.providers.map((/** @type {Json} */ row) => ({
    ...row,
    shared: true,
  }));
  const parts = el(
    "dl",
    "facts",
    el("dt", "", "Task"),
    el("dd", "", `Number ${interactionId}, ended on `, time(endedAt)),
    ...part("Files", files, (file) => [file.path, file.status]),
    ...part("Tool calls", toolCalls, (each) => [
      each.capability ?? each.title ?? "A tool",
      each.outcome ?? each.status ?? "pending",
    ]),
    ...part("Hosts", hosts, (host) => [
      `${host.host}, ${count(host.connections, "connection")}`,
      host.allowed ? "allowed" : "refused",
    ]),
    ...part("Tokens", usage && [...usage.providers, ...shared], (row) => [
      `${row.name}: ${row.inputTokens.toLocaleString()} in, ${row.outputTokens.toLocaleString()} out`,
      row.estimatedCalls ? "estimated" : "",
    ]),
    ...part("Questions", questions, (asked) => [asked.title, asked.state]),
    ...part("Views", views, (view) => [`Port ${view.port}`, ""]),
    ...figures(reported ?? {}),
  );
  const whose =
    reported &&
    el(
      "p",
      "quiet",
      "Context, cost and limits are the agent's own figures, for its whole session.",
    );
  return [
    parts,
    whose,
    ...notes.map((/** @type {string} */ text) => el("p", "quiet", sentence(text))),
  ];
}

/** @param {string} heading @param {Json[] | null} entries
 * @param {(entry: Json) => [text: string, state: string]} describe */
function part(heading, entries, describe) {
  const lines = (entries ?? []).map((entry) => {
    const [text, state] = entry.truncated || entry.pruned ? ["And more", ""] : describe(entry);
    const marks = [state && badge(visibleName(state)), entry.shared && badge("shared", "plain")];
    return el("div", "", visibleName(text), " ", ...marks);
  });
  const nothing = el("span", "quiet", entries ? "None" : "Not recorded");
  return [el("dt", "", heading), el("dd", "", ...(lines.length ? lines : [nothing]))];
}
