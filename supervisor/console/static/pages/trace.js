// The gateway's trace, newest first. Its filters are in the URL.

import { get } from "../server/requests.js";
import { stringOf, visibleName } from "../text/visible.js";
import { labelled, select } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { time } from "../ui/format.js";
import { badge } from "../ui/notes.js";
import { href } from "../ui/places.js";
import { lines, liveList, page } from "./layout.js";

const STAGES = ["discovery", "selection", "validation", "authorization", "invocation"];
const LIMIT = 200;

/** @type {View} */
export function traceView(signal, { query }) {
  const controls = {
    traceId: el("input", { value: query.get("traceId") ?? "", type: "search" }),
    capability: el("input", {
      value: query.get("capability") ?? "",
      type: "search",
      placeholder: "Such as: git_commit",
    }),
    stage: select(
      [["", "Any"], ...STAGES.map((stage) => /** @type {[string, string]} */ ([stage, stage]))],
      query.get("stage") ?? "",
    ),
  };
  const filters = () =>
    Object.fromEntries(
      Object.entries(controls).flatMap(([name, { value }]) =>
        value.trim() ? [[name, value.trim()]] : [],
      ),
    );
  const cut = el(
    "p",
    { className: "quiet", hidden: true },
    `These are the newest ${LIMIT}. Narrow the filters to see older ones.`,
  );
  const list = liveList(signal, {
    async load() {
      const { events } = await get(
        `/trace?${new URLSearchParams({ ...filters(), limit: `${LIMIT}` })}`,
      );
      cut.hidden = events.length < LIMIT;
      return events.reverse();
    },
    empty: "Nothing is found. Clear the filters, or wait until the agent uses a tool server.",
    row,
  });
  const form = el(
    "form",
    "row wrap",
    labelled("Trace id", controls.traceId),
    labelled("Tool", controls.capability),
    labelled("Stage", controls.stage),
  );
  form.oninput = form.onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    history.replaceState(null, "", href("trace", "", filters()));
    list.reload();
  };
  return page(
    signal,
    "Trace",
    "Each stage of each search and call that went through the gateway.",
    form,
    list.node,
    cut,
  );
}

/** @param {Json} event */
function row({ traceId, time: stamp, stage, capability, outcome, ...detail }) {
  const facts = Object.entries(detail).map(
    ([key, value]) => `${key}: ${[value].flat().map(stringOf).join(", ")}`,
  );
  const link = el("a", { className: "mono", href: href("trace", "", { traceId }) }, traceId);
  const title = el("span", "", stage, " ", capability && el("code", "", visibleName(capability)));
  return [
    lines(
      title,
      el("span", "", time(stamp, { exact: true }), " · ", link),
      visibleName(facts.join(" · ")),
    ),
    badge(outcome),
  ];
}
