// The tool servers behind the gateway, and their tools that have changed.

import { changeCard } from "../questions/changes.js";
import { get } from "../server/requests.js";
import { state, watch } from "../server/state.js";
import { refreshChanges } from "../server/sync.js";
import { visibleName } from "../text/visible.js";
import { Fold } from "../ui/controls.js";
import { el, keyed } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { badge, note } from "../ui/notes.js";
import { href } from "../ui/places.js";
import { liveList, page } from "./layout.js";

/** @type {View} */
export function toolsView(signal) {
  const changes = el("div", "stack");
  const showChanges = keyed(changes, changeCard);
  watch(signal, () => showChanges(state.changes));
  refreshChanges();
  const servers = liveList(signal, {
    load: async () => (await get("/capabilities")).servers,
    empty:
      "There is no tool server. Add a `[[servers]]` table to the settings, or run `supervisor init --from FILE`.",
    row({ name, available, tools, problems }) {
      const head = el(
        "div",
        "row",
        el("strong", "grow", name),
        badge(available ? "available" : "unavailable"),
      );
      const offer = new Fold("step").show([`${count(tools.length, "tool")} on offer`], () => [
        el("div", "chips", ...tools.map(chip)),
      ]);
      const troubles = problems.map((/** @type {string} */ text) => note("wait", text));
      return [el("div", "grow lines", head, tools.length > 0 && offer, ...troubles)];
    },
  });
  return page(
    signal,
    "Tool servers",
    "The agent reaches these only through the gateway.",
    servers.node,
    changes,
  );
}

/** @param {string} capability */
function chip(capability) {
  return el(
    "a",
    { href: href("trace", "", { capability }), title: "Show its trace" },
    visibleName(capability),
  );
}
