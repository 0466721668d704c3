// Long-running programs, and what they have printed.

import { call } from "../server/requests.js";
import { folderOf, titleOf } from "../server/state.js";
import { outputListing } from "../text/listings.js";
import { visibleName } from "../text/visible.js";
import { button } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { badge } from "../ui/notes.js";
import { href, inSameFolder } from "../ui/places.js";
import { lines, live, liveList, page, section } from "./layout.js";

/** @type {View} */
export function servicesView(signal, { rest: chosen, query }) {
  const conversationId = query.get("conversation") ?? "main";
  const list = liveList(signal, {
    load: async () => (await call("service_list", { conversationId })).services,
    empty:
      "There is no service yet. Ask the agent to start its dev server as one, or run `supervisor services start NAME -- COMMAND`.",
    row({ name, command, state, restarts, error }) {
      const act = (/** @type {string} */ tool) => () =>
        call(tool, { name, conversationId }).finally(list.reload);
      const isStopped = state === "stopped";
      return [
        lines(
          el("span", "", name, " ", badge(state)),
          el("code", "", visibleName(command.join(" "))),
          restarts > 0 && count(restarts, "restart"),
          error && el("span", "bad", error),
        ),
        el(
          "div",
          "row",
          el("a", { className: "button", href: href("services", name, inSameFolder()) }, "Log"),
          button(isStopped ? "Start" : "Restart", act("service_start")),
          !isStopped && button("Stop", act("service_stop")),
        ),
      ];
    },
  });
  const log =
    chosen &&
    live(
      signal,
      () => call("service_logs", { name: chosen, conversationId }),
      ({ lines: printed }) => [logListing(printed)],
    );
  const about =
    "A service is kept alive, and starts again with the supervisor. Its port is a view.";
  return page(
    signal,
    "Services",
    folderOf(conversationId) ? `In the folder of “${titleOf(conversationId)}”. ${about}` : about,
    list.node,
    log && section(`The log of ${chosen}`, log.node),
  );
}

/** @param {string[]} printed */
export function logListing(printed) {
  if (!printed.length) return el("p", "nothing", "It has printed nothing yet.");
  const node = el("div", "log", outputListing(printed.join("\n"), printed.length));
  node.tabIndex = 0;
  return node;
}
