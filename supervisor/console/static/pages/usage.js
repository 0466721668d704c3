// Today's tokens, against each provider's budget.

import { get } from "../server/requests.js";
import { visibleName } from "../text/visible.js";
import { el } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { empty, note, sentence } from "../ui/notes.js";
import { live, page } from "./layout.js";

const COLUMNS = {
  Calls: "calls",
  In: "inputTokens",
  Out: "outputTokens",
  "Cache read": "cacheReadTokens",
  "Cache written": "cacheWriteTokens",
};
const NOT_COUNTED =
  "Tokens are counted by the model relay. Set `relay = true` on a provider, or run a preset with `[agent] user`.";

/** @type {View} */
export function usageView(signal) {
  const report = live(
    signal,
    () => get("/usage"),
    ({ day, providers }) =>
      providers.length
        ? [el("p", "quiet", `What the agent has used on ${day} (UTC).`), ...providers.map(provider)]
        : [empty("usage", "Nothing is counted", NOT_COUNTED)],
  );
  return page(signal, "Usage", "", report.node);
}

/** @param {Json} used */
function provider({ name, totalTokens: value, tokensPerDay: max, estimated, models }) {
  const budget = max ? ` of ${count(max, "token")}` : " tokens";
  return el(
    "section",
    "card stack",
    el("h2", "", name),
    el(
      "p",
      "",
      el("strong", "figure", value.toLocaleString()),
      el("span", "quiet", budget, estimated && ", partly estimated"),
    ),
    max
      ? el("progress", {
          max,
          value,
          ariaLabel: `The budget of ${name}`,
          className: value >= 0.9 * max ? "bad" : "",
        })
      : el("small", "", sentence("There is no budget. `tokens_per_day` sets one.")),
    max &&
      value >= max &&
      note(
        "bad",
        "The budget is used up, so calls are refused until tomorrow. To go on, raise `tokens_per_day`.",
      ),
    models.length > 0 && table(models),
  );
}

/** @param {Json[]} models */
function table(models) {
  const head = el(
    "tr",
    "",
    el("th", "", "Model"),
    ...Object.keys(COLUMNS).map((title) => el("th", "right", title)),
  );
  const rows = models.map((model) =>
    el(
      "tr",
      "",
      el("td", "", visibleName(model.name)),
      ...Object.entries(COLUMNS).map(([title, key]) =>
        el("td", { className: "right", title }, model[key].toLocaleString()),
      ),
    ),
  );
  return el("div", "table usage", el("table", "", el("thead", "", head), el("tbody", "", ...rows)));
}
