// Context, cost and plan limits, as the agent reports them.

import { conversationOf, watchValue } from "../server/state.js";
import { visibleName } from "../text/visible.js";
import { dialog } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { time } from "../ui/format.js";

const WHOSE_FIGURES = "The agent's own figures, for its whole session.";
const NEARLY_FULL = 0.8;
const PERCENT = new Intl.NumberFormat(undefined, { style: "percent" });

/** @param {AbortSignal} signal @param {string} conversationId */
export function figuresButton(signal, conversationId) {
  const node = el("button", { type: "button", title: WHOSE_FIGURES });
  const reported = () => conversationOf(conversationId)?.reported ?? {};
  node.onclick = () =>
    dialog(
      "Context, cost and limits",
      el("dl", "facts", ...figures(reported())),
      el("small", "", WHOSE_FIGURES),
    );
  watchValue(signal, reported, ({ context, cost, limits = [] }) => {
    const share = context ? context.used / context.size : 0;
    const tight = limits.find(
      ({ status, resetsAt }) => status !== "allowed" && !(Date.parse(resetsAt ?? "") < Date.now()),
    );
    node.hidden = !(context || cost || limits.length);
    node.className = `bare small figures ${tight || share >= NEARLY_FULL ? "wait" : ""}`;
    fill(
      node,
      context && el("span", "", PERCENT.format(share), el("span", "roomy", " of context")),
      cost && el("span", "", money(cost)),
      tight && el("span", "", tight.status === "rejected" ? "Limit reached" : "Near a limit"),
    );
  });
  return node;
}

/** The terms and values of a list. @param {Reported} reported */
export function figures({ context, cost, limits = [] }) {
  const row = (/** @type {string} */ name, /** @type {Child[]} */ ...value) => [
    el("dt", "", name),
    el("dd", "", ...value),
  ];
  const amounts = [context?.used, context?.size].map((tokens) => tokens?.toLocaleString());
  return [
    ...(context ? row("Context", `${amounts.join(" of ")} tokens`) : []),
    ...(cost ? row("Cost", money(cost)) : []),
    ...limits.flatMap(({ name, status, used, resetsAt }) =>
      row(
        "Plan limit",
        `${visibleName(name).replaceAll("_", " ")}: `,
        used === undefined
          ? visibleName(status).replaceAll("_", " ")
          : `${PERCENT.format(used)} used`,
        resetsAt && el("span", "", ", until ", time(resetsAt)),
      ),
    ),
  ];
}

/** @param {{amount: number, currency: string}} cost */
function money({ amount, currency }) {
  return /^[A-Z]{3}$/.test(currency)
    ? amount.toLocaleString(undefined, { style: "currency", currency })
    : `${amount.toLocaleString()} ${visibleName(currency)}`;
}
