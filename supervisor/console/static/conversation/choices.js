// Choosing a conversation's mode and model.

import { may, watchValue } from "../server/state.js";
import { select } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { report } from "../ui/toast.js";

/**
 * @param {AbortSignal} signal
 * @param {() => Partial<Conversation> | undefined} current
 * @param {(choice: {mode?: string, model?: string}) => Promise<unknown>} choose
 */
export function choices(signal, current, choose) {
  const node = el("div", "row grow pickers");
  const offer = () => {
    const { mode, modes, model, models } = current() ?? {};
    return { mode, modes, model, models };
  };

  /** @param {"mode" | "model"} what @param {string} label */
  function picker(what, label) {
    const { [what]: chosen, [`${what}s`]: listed } = /** @type {Json} */ (offer());
    /** @type {Choice[]} */
    const offered = listed ?? [];
    if (!offered.length) return null;
    const control = select(
      offered.map(({ id, name, asks }) => [id, asks === false ? `${name} (does not ask)` : name]),
      chosen,
    );
    for (const [at, option] of [...control.options].entries()) {
      option.disabled = offered[at]?.asks === false && !may("answer");
    }
    const now = offered.find(({ id }) => id === chosen);
    if (!now) control.prepend(new Option(chosen ?? `Default ${what}`, "", true, true));
    control.className = now?.asks === false ? "wait" : "";
    control.ariaLabel = control.title = label;
    control.onchange = () =>
      control.value &&
      choose({ [what]: control.value })
        .catch(report)
        .finally(draw);
    return control;
  }

  function draw() {
    const focused = node.contains(document.activeElement) && document.activeElement?.ariaLabel;
    fill(node, picker("mode", "Mode"), picker("model", "Model"));
    for (const each of node.querySelectorAll("select"))
      if (each.ariaLabel === focused) each.focus();
  }

  watchValue(signal, offer, draw);
  return node;
}
