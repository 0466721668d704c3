// The box for the next prompt, with Stop beside it.

import { may, watchValue } from "../server/state.js";
import { button, Fold, handler } from "../ui/controls.js";
import { el, keyed } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { note } from "../ui/notes.js";
import { stop } from "./progress.js";

const PLACEHOLDER = "What should the agent do?";

/**
 * @param {AbortSignal} signal
 * @param {object} options
 * @param {string} options.name What is typed and not sent is kept under this name.
 * @param {(text: string) => Promise<unknown>} options.send
 * @param {() => Interaction[]} options.pending The tasks that have not ended, oldest first.
 * @param {HTMLElement} [options.choices]
 */
export function composer(signal, { name, send, pending, choices }) {
  if (!may("run")) {
    return el(
      "div",
      "dock",
      note("plain", "This token cannot give tasks. Sending a prompt needs the scope “run”."),
    );
  }
  const draft = `supervisor.draft.${name}`;
  const box = el("textarea", {
    rows: 1,
    ariaLabel: "What the agent should do",
    placeholder: PLACEHOLDER,
    enterKeyHint: "send",
    value: sessionStorage.getItem(draft) ?? "",
  });
  const halt = button(
    "Stop",
    async () => {
      const [oldest] = pending();
      if (oldest) await stop(oldest.interactionId);
    },
    { icon: "stop" },
  );
  const submit = el(
    "button",
    { className: "primary square", ariaLabel: "Send", title: "Send (Enter)" },
    icon("send"),
  );
  const form = el(
    "form",
    "composer",
    box,
    el("div", "row", choices ?? el("span", "grow"), halt, submit),
  );

  const keep = () => {
    try {
      sessionStorage.setItem(draft, box.value);
    } catch {
      sessionStorage.removeItem(draft); // It is too long to keep, and can still be sent.
    }
  };
  /** An agent that is still loading keeps a prompt waiting. @param {string} text */
  const deliver = (text) => {
    box.placeholder = "Sending…";
    return send(text).finally(() => {
      box.placeholder = PLACEHOLDER;
    });
  };
  /** Prompts go out in the order in which they were typed. */
  let sending = Promise.resolve();
  form.onsubmit = (event) => {
    const text = box.value;
    event.preventDefault();
    if (!text.trim()) return box.focus();
    box.value = "";
    keep();
    handler(() => {
      const sent = sending.then(() => deliver(text));
      sending = sent.then(
        () => {},
        () => {
          box.value = [text, box.value].filter(Boolean).join("\n\n");
          keep();
        },
      );
      return sent;
    })(event);
  };
  box.oninput = keep;
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  watchValue(
    signal,
    () => pending().length > 0,
    (isBusy) => {
      if (!isBusy && document.activeElement === halt) submit.focus();
      halt.hidden = !isBusy;
    },
  );
  return el("div", "dock", openTasks(signal, pending), form);
}

/** With several tasks open, each can be stopped from here, however far up it stands.
 * @param {AbortSignal} signal @param {() => Interaction[]} pending */
function openTasks(signal, pending) {
  const list = el("ul", "rows");
  const fold = new Fold("step tasks");
  const show = keyed(list, (/** @type {Interaction} */ { interactionId, input, phase }) =>
    el(
      "li",
      "",
      el("span", "clip grow", input ?? `Task ${interactionId}`),
      el("span", "quiet", phase),
      button("Cancel", () => stop(interactionId), { style: "small" }),
    ),
  );
  watchValue(signal, pending, (tasks) => {
    fold.node.hidden = tasks.length < 2;
    show(tasks);
    fold.show([el("span", "pulse"), `${count(tasks.length, "task")} open`], () => [list]);
  });
  return fold.node;
}
