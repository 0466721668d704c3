// The line that says why the agent cannot work just now, and what to do about it.

import { call } from "../server/requests.js";
import { may, state, watchValue } from "../server/state.js";
import { poll } from "../server/sync.js";
import { button } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { note } from "../ui/notes.js";
import { href } from "../ui/places.js";

export function banner() {
  const node = el("div", { className: "banner", role: "status" });
  const facts = () => [
    state.reachable,
    state.overview.agent.state,
    state.overview.agent.error,
    state.overview.needs,
  ];
  watchValue(null, facts, () => fill(node, trouble()));
  return node;
}

function trouble() {
  const { state: word, error } = state.overview.agent;
  if (!state.reachable) {
    return note(
      "bad",
      "The supervisor is unreachable. Check that it is running. This page catches up by itself.",
    );
  }
  const needs = state.overview.needs.join(" ");
  if (word === "ready") return needs ? note("wait", needs) : null;
  if (word === "draining")
    return note("wait", "The supervisor is shutting down, and takes no new task.");
  if (word === "unloaded") {
    const load = button("Load the agent", () => call("load").finally(poll));
    return may("admin")
      ? note("wait", "The agent is not loaded.", load)
      : note("wait", "The agent is not loaded. Ask the owner to load it.");
  }
  const log = el("a", { href: href("agent") }, "See its log");
  const text = word === "failed" ? "The agent has failed." : `The agent is ${word}.`;
  return note(error ? "bad" : "wait", `${text} ${error ?? "This can take a minute."}`, log);
}
