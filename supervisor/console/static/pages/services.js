// Long-running programs, and what they have printed.

import { call } from "../server/requests.js";
import { folderOf, titleOf } from "../server/state.js";
import { outputListing } from "../text/listings.js";
import { visibleName } from "../text/visible.js";
import { button } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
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
    row({ name, command, state, restarts, error, owner }) {
      const act =
        (/** @type {string} */ tool, more = {}) =>
        () =>
          call(tool, { name, conversationId, ...more }).finally(list.reload);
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
          isStopped &&
            owner !== "settings" &&
            button("Remove", act("service_stop", { remove: true })),
        ),
      ];
    },
  });
  const printedLines = logView();
  const log =
    chosen &&
    live(
      signal,
      () => call("service_logs", { name: chosen, conversationId }),
      ({ lines: printed }) => [printedLines(printed)],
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

/** Returns a function that shows a log's lines. While the reader is scrolled up, they stand still. */
export function logView() {
  const node = el("div", { className: "log", tabIndex: 0 });
  const nothing = el("p", "nothing", "It has printed nothing yet.");
  /** @type {string[] | null} */
  let unshown = null;
  node.onscroll = () => {
    if (!unshown || node.scrollTop < -1) return;
    fill(node, outputListing(unshown.join("\n"), unshown.length));
    unshown = null;
  };
  return (/** @type {string[]} */ printed) => {
    unshown = printed;
    node.dispatchEvent(new Event("scroll"));
    return printed.length ? node : nothing;
  };
}
