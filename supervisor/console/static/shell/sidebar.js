// The inbox, the conversations, the lesser pages, and how the agent is doing.

import { signOut } from "../server/session.js";
import {
  conversationOf,
  hasConversations,
  may,
  outcomeOf,
  state,
  titleOf,
  watch,
  watchValue,
} from "../server/state.js";
import { button } from "../ui/controls.js";
import { el, fill, keyed, setText } from "../ui/dom.js";
import { count, time } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { toneOf } from "../ui/notes.js";
import { currentPlace, href } from "../ui/places.js";
import { isOffered, ROUTES } from "./routes.js";
import { setDrawer, waitingCount } from "./topbar.js";

/** @import { IconName } from "../ui/icons.js" */

/** Those with no icon are under way. @type {Record<string, [words: string, icon?: IconName]>} */
const PHASES = {
  waiting: ["Waiting for you"],
  running: ["Working…"],
  done: ["Done", "done"],
  failed: ["Failed", "warning"],
  stopped: ["Stopped", "stop"],
  kept: ["Kept", "check"],
  published: ["Published", "branch"],
};

export function sidebar() {
  const number = el("span", "count");
  watchValue(null, waitingCount, (waiting) => setText(number, waiting ? String(waiting) : ""));
  const logo = el("img", { src: "/_supervisor/console/icon.svg", alt: "" });
  const pages = [...ROUTES].map(
    ([name, route]) => route.menu && isOffered(route) && item(name, ...route.menu),
  );
  const node = el(
    "nav",
    { className: "sidebar", ariaLabel: "Console" },
    el("a", { className: "brand", href: href("") }, logo, "Supervisor"),
    hasConversations()
      ? may("run") && item("new", "New conversation", "plus")
      : item("c", "Tasks", "terminal"),
    item("inbox", "Inbox", "inbox", number),
    hasConversations() && item("search", "Search", "search"),
    hasConversations() && el("h2", "", "Conversations"),
    conversationList(),
    el("div", "pages", ...pages),
    el(
      "footer",
      "row",
      agentStatus(),
      state.overview.links && button("Sign out", signOut, { style: "bare small" }),
    ),
  );
  node.onclick = ({ target }) => {
    if (target instanceof Element && target.closest("a")) setDrawer(false);
  };
  watch(null, () => {
    const { name, rest } = currentPlace();
    const here = href(name || "c", name === "c" && hasConversations() ? rest : "");
    for (const link of node.querySelectorAll("a"))
      link.ariaCurrent = link.hash === here ? "page" : null;
  });
  return node;
}

/** @param {string} place @param {string} label @param {IconName} name @param {Child} [extra] */
function item(place, label, name, extra) {
  return el(
    "a",
    { className: "item", href: href(place) },
    icon(name),
    el("span", "clip grow", label),
    extra,
  );
}

/** Most recently used first. */
export function recentConversations() {
  return state.conversations
    .map(({ conversationId: id, lastInteraction, createdAt }) => ({
      id,
      usedAt: lastInteraction?.startedAt ?? createdAt,
    }))
    .sort((a, b) => (b.usedAt ?? "").localeCompare(a.usedAt ?? ""));
}

function conversationList() {
  const list = el("ul", "conversations");
  const rows = () =>
    recentConversations().map(({ id, usedAt }) => {
      const isHere = (/** @type {Question | Interaction} */ each) => each.conversationId === id;
      const conversation = conversationOf(id);
      const phase = state.questions.some(isHere)
        ? "waiting"
        : state.pending.some(isHere)
          ? "running"
          : conversation
            ? outcomeOf(conversation)
            : "";
      const agent = conversation?.agent;
      const other = agent === conversationOf("main")?.agent ? "" : `${agent} · `;
      return { id, usedAt, phase, title: titleOf(id), other };
    });
  const show = keyed(
    list,
    (/** @type {ReturnType<typeof rows>[0]} */ { id, usedAt, phase, title, other }) => {
      const [fact, mark] = PHASES[phase] ?? ["No task yet"];
      const words = el(
        "span",
        "grow lines",
        el("span", "clip", title),
        el("small", "clip", other, fact, mark && " · ", mark && time(usedAt)),
      );
      const link = el(
        "a",
        { className: "item", href: href("c", id) },
        words,
        phase && (mark ? icon(mark) : el("span", "pulse")),
      );
      link.dataset.phase = phase;
      return el("li", "", link);
    },
  );
  watchValue(null, rows, show);
  return list;
}

function agentStatus() {
  const node = el("a", { className: "item grow", href: href("agent") });
  const facts = () => {
    const { agent, setup } = state.overview;
    const isLacking = agent.state === "ready" && state.overview.needs.length > 0;
    const word = state.reachable ? (isLacking ? "not set up" : agent.state) : "unreachable";
    return { word, name: setup.preset ?? agent.kind, warnings: agent.warnings.length };
  };
  watchValue(null, facts, ({ word, name, warnings }) => {
    const status = el("span", "clip", `${name} · `, el("span", { id: "state" }, word));
    const label = count(warnings, "warning");
    const alert =
      warnings > 0 &&
      el(
        "span",
        { className: "wait", role: "img", title: label, ariaLabel: label },
        icon("warning"),
      );
    fill(node, el("span", `dot ${toneOf(word)}`), status, alert);
  });
  return node;
}
