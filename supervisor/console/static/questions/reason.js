// Saying no to a question, and why.

import { draftOf } from "../prompts/draft.js";
import { state, watch } from "../server/state.js";
import { button, handler, sendsOnEnter } from "../ui/controls.js";
import { el } from "../ui/dom.js";

/** What is typed and not sent, by the question's id. @type {Map<string, {text: string, box: string}>} */
const typed = new Map();

// If a question ends in another way, the words move to its conversation's prompt box.
watch(null, () => {
  for (const [id, { text, box }] of typed) {
    if (state.questions.some((question) => question.id === id)) continue;
    typed.delete(id);
    if (text.trim()) draftOf(box).add({ input: text });
  }
});

/** `send` gives nothing if nothing is typed.
 * @param {Question} question @param {(reason: string) => Promise<unknown>} deny */
export function reasonBox({ id, conversationId }, deny) {
  if (!conversationId || state.overview.agent.kind !== "acp") return null;
  const box = el("textarea", {
    rows: 2,
    maxLength: 20_000,
    ariaLabel: "Your reason",
    placeholder: "Why not, or what it should do instead",
    value: typed.get(id)?.text ?? "",
  });
  const remember = () => typed.set(id, { text: box.value, box: conversationId });
  function send() {
    if (!box.value.trim()) return null;
    typed.delete(id);
    return deny(box.value).catch((error) => {
      remember();
      throw error;
    });
  }
  const form = el(
    "form",
    { className: "row bottom reason", hidden: !box.value },
    box,
    el("button", "", "Say no"),
  );
  const reveal = () => {
    [form.hidden, opener.hidden] = [false, true];
    box.focus();
  };
  const opener = button("Say no, and why…", reveal, { style: "bare small" });
  opener.hidden = !form.hidden;
  box.oninput = remember;
  form.onsubmit = handler(() => send() ?? box.focus());
  sendsOnEnter(box, () => form.requestSubmit());
  return { node: el("div", "", opener, form), send };
}
