// The hosts that the agent may reach, and taking an answer back.

import { call } from "../server/requests.js";
import { may, state } from "../server/state.js";
import { visibleName } from "../text/visible.js";
import { button } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { time } from "../ui/format.js";
import { badge, empty } from "../ui/notes.js";
import { lines, liveList, page } from "./layout.js";

/** @type {View} */
export function hostsView(signal) {
  if (!state.overview.setup.network) {
    const advice =
      "The network guard is off. Add a `[network]` table to the settings, and the agent must ask before it reaches a new host.";
    return page(signal, "Hosts", "", empty("globe", "The agent may reach any host", advice));
  }
  const rule = el("p", "quiet");
  const list = liveList(signal, {
    async load() {
      const { otherwise, hosts } = await call("host_list");
      rule.textContent =
        otherwise === "ask"
          ? "For any other host, the agent has to ask you."
          : "Any other host is refused.";
      return hosts;
    },
    empty: "No host is allowed yet. List some in `[network] allow`, or answer when the agent asks.",
    row({ host, source, allowed, by, answeredAt, expiresAt }) {
      const isAnswer = source !== "settings";
      const answer = el(
        "span",
        "",
        `Answered by ${by} on `,
        time(answeredAt),
        expiresAt && el("span", "", ", until ", time(expiresAt)),
      );
      return [
        lines(visibleName(host), isAnswer ? answer : "From the settings"),
        badge(allowed ? "allowed" : "denied"),
        isAnswer &&
          may("answer") &&
          button("Take back", () => call("host_revoke", { host }).finally(list.reload)),
      ];
    },
  });
  return page(signal, "Hosts", "", list.node, rule);
}
