// How the agent is doing: its state, its warnings, its log, and the providers of its models.

import { get } from "../server/requests.js";
import { state, watchValue } from "../server/state.js";
import { visibleName } from "../text/visible.js";
import { arrange, el, fill } from "../ui/dom.js";
import { badge, note } from "../ui/notes.js";
import { lines, live, liveList, page, section } from "./layout.js";
import { logView } from "./services.js";

/** @type {View} */
export function agentView(signal) {
  const printedLines = logView();
  const [status, log] = [el("div", "stack"), el("div")];
  watchValue(
    signal,
    () => ({ ...state.overview.agent, reachable: state.reachable }),
    (agent) => {
      const facts = {
        State: badge(agent.reachable ? agent.state : "unreachable"),
        Kind: [agent.kind, state.overview.setup.preset].filter(Boolean).join(", preset "),
        Sandbox: agent.sandbox.enabled ? "one for each conversation" : "none",
        Process: String(agent.pid ?? "none"),
        Restarts: String(agent.restarts),
      };
      const rows = Object.entries(facts).flatMap(([name, value]) => [
        el("dt", "", name),
        el("dd", "", value),
      ]);
      const warnings = new Set([...agent.warnings, ...state.caller.warnings]);
      fill(
        status,
        el("dl", "facts card", ...rows),
        ...[...warnings].map((text) => note("wait", text)),
      );
    },
  );
  watchValue(
    signal,
    () => state.overview.log,
    (printed) => arrange(log, [printedLines(printed)]),
  );
  const providers = liveList(signal, {
    load: async () => (await get("/providers")).providers,
    empty:
      "There is none. Add a `[[providers]]` table to the settings to list its models, or to relay it.",
    row: ({ name, kind, url, reason }) => [
      lines(name, `${kind} at ${url}`),
      badge(reason ?? "reachable"),
    ],
  });
  const models = live(
    signal,
    () => get("/models"),
    ({ models: names }) =>
      names.length ? [el("p", "quiet", `Models: ${visibleName(names.join(", "))}`)] : [],
  );
  return page(
    signal,
    "Agent",
    "",
    status,
    section("Log", log),
    section("Providers", providers.node, models.node),
  );
}
