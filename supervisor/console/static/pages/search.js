// Finding a task by its words. With none typed, it lists the conversations that were closed.

import { call } from "../server/requests.js";
import { state, titleOf } from "../server/state.js";
import { refreshClosed } from "../server/sync.js";
import { el } from "../ui/dom.js";
import { time } from "../ui/format.js";
import { href } from "../ui/places.js";
import { live, page, section } from "./layout.js";

const LIMIT = 50;

/** @type {View} */
export function searchView(signal, { query }) {
  const box = el("input", {
    className: "query",
    type: "search",
    maxLength: 200,
    ariaLabel: "Search",
    placeholder: "Words of a prompt or a result",
    value: query.get("q") ?? "",
  });
  const closedAreRead = refreshClosed();
  async function load() {
    const words = box.value.trim();
    const found = words && (await call("interaction_list", { query: words, limit: LIMIT }));
    await closedAreRead;
    return { words, tasks: /** @type {Interaction[]} */ (found?.interactions ?? []) };
  }
  const results = live(
    signal,
    load,
    ({ words, tasks }) => (words ? matches(words, tasks) : closed("")),
    { repeats: false },
  );
  box.oninput = () => {
    history.replaceState(null, "", href("search", "", box.value ? { q: box.value } : {}));
    results.reload();
  };
  return page(signal, "Search", "", box, results.node);
}

/** @param {string} words @param {Interaction[]} tasks */
function matches(words, tasks) {
  const rows = tasks.map(({ interactionId: task, conversationId = "main", startedAt, excerpt }) =>
    row(
      href("c", conversationId, { task }),
      titleOf(conversationId),
      startedAt,
      marked(excerpt ?? "", words),
    ),
  );
  const more = el("p", "quiet", `These are the newest ${LIMIT}. Add a word to see older ones.`);
  return [
    rows.length
      ? el("ul", "rows linked found", ...rows)
      : el("p", "nothing", "No prompt or result has all those words."),
    ...(rows.length === LIMIT ? [more] : []),
    ...closed(words),
  ];
}

/** @param {string} words Only those whose title has this. */
function closed(words) {
  const rows = state.closed
    .map(({ conversationId: id, closedAt }) => ({ id, closedAt, title: titleOf(id) }))
    .filter(({ title }) => title.toLowerCase().includes(words.toLowerCase()))
    .map(({ id, title, closedAt }) => row(href("c", id), title, closedAt));
  return rows.length
    ? [section("Closed conversations", el("ul", "rows linked found", ...rows))]
    : [];
}

/** @param {string} place @param {string} title @param {string | undefined} stamp @param {Child} [more] */
function row(place, title, stamp, more) {
  const head = el("span", "row", el("strong", "clip grow", title), el("small", "", time(stamp)));
  return el("li", "", el("a", { href: place }, el("span", "grow lines", head, more)));
}

/** @param {string} text @param {string} words */
function marked(text, words) {
  const escaped = words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").split(/\s+/);
  const parts = text.split(new RegExp(`(${escaped.join("|")})`, "i"));
  return el("span", "quiet", ...parts.map((part, at) => (at % 2 ? el("mark", "", part) : part)));
}
