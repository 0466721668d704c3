// The box for the next prompt, with what goes with it, what is on its way, and Stop.

import { stop } from "../conversation/progress.js";
import { hasConversations, may, watchValue } from "../server/state.js";
import { visibleName } from "../text/visible.js";
import { button, Fold, iconButton, sendsOnEnter } from "../ui/controls.js";
import { el, fill, keyed } from "../ui/dom.js";
import { count } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { note } from "../ui/notes.js";
import { clearToast, report } from "../ui/toast.js";
import { attachButton, thumbnail } from "./attachments.js";
import { editComment, placeOfComment } from "./comments.js";
import { draftOf } from "./draft.js";
import { menuFor } from "./menus.js";
import { discard, letters, onLetter, post, sendAgain } from "./outbox.js";

/** @import { Draft } from "./draft.js" */
/** @import { Letter } from "./outbox.js" */

/**
 * @param {AbortSignal} signal
 * @param {object} options
 * @param {string} options.name A conversation's id, or `new`.
 * @param {() => Interaction[]} options.pending The tasks that have not ended, oldest first.
 * @param {(said: Said) => object} [options.opening] For the conversation that a prompt opens.
 * @param {() => {commands: string, files: string}} [options.sources] For the menus.
 * @param {Child[]} [options.tools] They stand under the box.
 */
export function composer(signal, { name, pending, opening, sources, tools = [] }) {
  if (!may("run")) {
    const why = "This token cannot give tasks. Sending a prompt needs the scope “run”.";
    return el("div", "dock", note("plain", why));
  }
  const draft = draftOf(name);
  const box = el("textarea", { rows: 1, ariaLabel: "What the agent should do" });
  const menu = sources && menuFor(box, sources);
  const running = () =>
    hasConversations() ? pending().find((task) => task.phase !== "queued") : undefined;

  /** @param {string} [steers] */
  function send(steers) {
    if (draft.isEmpty) return box.focus();
    clearToast();
    menu?.close();
    return draft.handOver((said) => post({ box: name, said, steers, opening: opening?.(said) }));
  }

  const stopOldest = () =>
    Promise.all(
      pending()
        .slice(0, 1)
        .map((task) => stop(task.interactionId)),
    );
  const halt = button("Stop", stopOldest, { icon: "stop", style: "collapsing" });
  const queue = button("Queue", () => send(), { style: "bare" });
  queue.title = "Send it as the next task, and leave the running one alone";
  const submit = el("button", { className: "primary square", ariaLabel: "Send" }, icon("send"));
  const attach = hasConversations() && attachButton(signal, draft);
  const form = el(
    "form",
    "composer",
    menu?.node,
    extras(signal, draft),
    box,
    el("div", "row", attach, el("div", "row grow", ...tools), queue, halt, submit),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    send(running()?.interactionId);
  };
  box.addEventListener("input", () => draft.change({ input: box.value }));
  sendsOnEnter(box, () => form.requestSubmit());

  function draw() {
    const isBusy = pending().length > 0;
    if (box.value !== draft.said.input) box.value = draft.said.input;
    box.placeholder = running() ? "Correct it while it works…" : "What should the agent do?";
    if (!isBusy && document.activeElement === halt) submit.focus();
    halt.hidden = !isBusy;
    queue.hidden = !running() || draft.isEmpty;
  }

  draft.addEventListener("change", draw, { signal });
  watchValue(signal, () => [pending().length > 0, Boolean(running())], draw);
  onLetter(
    signal,
    "refused",
    (letter) => letter.box === name && box.checkVisibility() && takeBack(letter),
  );
  return el("div", "dock", openTasks(signal, pending), unsent(signal, name), form);
}

/** @param {Letter} letter */
function takeBack(letter) {
  if (!letter.isRefused) report("It may have arrived all the same. Look before you send it again.");
  draftOf(letter.box).add(letter.said);
  return discard(letter);
}

/** The draft's files and comments. @param {AbortSignal} signal @param {Draft} draft */
function extras(signal, draft) {
  const node = el("div", "extras");
  /** @type {Partial<Said>} */
  let shown = {};
  function draw() {
    const { files, comments } = draft.said;
    if (files === shown.files && comments === shown.comments) return;
    shown = draft.said;
    const ofFiles = files.map((file) => {
      const name = visibleName(file.name);
      const remove = () => draft.change({ files: files.filter((each) => each !== file) });
      const away = iconButton("close", `Remove ${name}`, remove);
      return el("span", "chip", thumbnail(file), el("span", "clip", name), away);
    });
    const ofComments = comments.map((comment) => {
      const place = placeOfComment(comment);
      const remove = () => draft.change({ comments: comments.filter((each) => each !== comment) });
      const properties = { type: /** @type {const} */ ("button"), className: "bare words" };
      const edit = el(
        "button",
        { ...properties, onclick: () => editComment(comment) },
        icon("comment"),
        el("strong", "", place),
        el("span", "clip", comment.text),
      );
      return el(
        "span",
        "chip",
        edit,
        iconButton("close", `Remove the comment on ${place}`, remove),
      );
    });
    fill(node, ...ofFiles, ...ofComments);
  }
  draft.addEventListener("change", draw, { signal });
  draw();
  return node;
}

/** The prompts that have not arrived. @param {AbortSignal} signal @param {string} name */
function unsent(signal, name) {
  const node = el("div", { className: "unsent", role: "status" });
  const own = () => letters.filter((letter) => letter.box === name);
  const row = (/** @type {Letter} */ letter) => {
    const { said, trouble, isHeld } = letter;
    const small = { style: "small" };
    const status = isHeld ? `Not sent. ${trouble}` : "Waiting for the supervisor. It is kept here.";
    return el(
      "div",
      `note ${trouble ? "wait" : "sending"}`,
      !isHeld && el("span", "spinner"),
      el(
        "span",
        "grow lines",
        el("span", "said", said.input || said.files[0]?.name || said.comments[0]?.text),
        el("small", "", trouble ? status : "Sending…"),
      ),
      isHeld && button("Send again", () => sendAgain(letter), small),
      trouble && button("Take back", () => takeBack(letter), small),
    );
  };
  watchValue(
    signal,
    () => own().map(({ id, trouble, isHeld }) => [id, trouble, isHeld]),
    () => fill(node, ...own().map(row)),
  );
  return node;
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
