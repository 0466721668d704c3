// How each kind of block in a transcript looks.

import { sentAttachment } from "../prompts/attachments.js";
import { questionCard, questionRecord } from "../questions/card.js";
import { markdown, markdownIn } from "../text/markdown.js";
import { Terminal } from "../text/terminal.js";
import { stringOf } from "../text/visible.js";
import { Fold } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { time } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { note } from "../ui/notes.js";
import { currentPlace } from "../ui/places.js";
import { ending } from "./receipt.js";
import { toolCall } from "./tool_call.js";

/** @import { Block, Turn } from "./transcript.js" */

/**
 * `question` is the block's question as the inbox has it, while it is open.
 * @typedef {{turn: Turn, isOver: boolean, question: Question | undefined, signal: AbortSignal}} Context
 * Takes a block's node, and returns the function that draws the block whenever it has changed.
 * @typedef {(node: HTMLElement) => (block: Block, context: Context) => void} BlockView
 */

const CALM = [undefined, "branch", "setup", "kept", "published", "no_images"];

/** @type {Record<Block["type"], BlockView>} */
export const BLOCK_VIEWS = {
  prompt: said,
  steer: said,
  message(node) {
    const show = markdownIn(node);
    return (block) => show(block.text);
  },
  thought(node) {
    const fold = new Fold("step thought");
    node.append(fold.node);
    return ({ text }) => {
      const start = text.trimStart().slice(0, 160).replace(/[*`#]/g, "");
      const summary = [icon("thought"), el("span", "", "Thought"), el("span", "clip", start)];
      fold.show(summary, () => [markdown(text)]);
    };
  },
  plan: (node) => (block) => fill(node, plan(block.data.entries)),
  tool: toolCall,
  output(node) {
    const terminal = new Terminal();
    let written = 0;
    node.append(terminal.node);
    return ({ text, data }) => {
      terminal.node.classList.toggle("stderr", data.source === "stderr");
      terminal.write(text.slice(written));
      written = text.length;
    };
  },
  question:
    (node) =>
    (block, { question, turn: { blocks } }) => {
      const above = blocks[blocks.indexOf(block) - 1];
      const title = above?.type === "tool" && above.data.title;
      fill(
        node,
        question ? questionCard(question) : questionRecord(block.data, block.data.answer, title),
      );
    },
  notice: (node) => (block) =>
    fill(node, note(CALM.includes(block.data.code) ? "plain" : "wait", block.text)),
  end:
    (node) =>
    (block, { turn, signal }) =>
      fill(node, ending(signal, turn, block)),
};

/** @type {BlockView} */
function said(node) {
  return ({ text, time: stamp, data }, { signal }) => {
    const files = (data.attachments ?? []).map((/** @type {Json} */ file) =>
      sentAttachment(signal, currentPlace().rest, file),
    );
    const cut = data.truncated && el("small", "", "Only the start of this prompt is shown.");
    fill(node, prompt(text, stamp, cut, files.length > 0 && el("div", "extras", ...files)));
  };
}

/** @param {string} text @param {string | undefined} stamp @param {...Child} more */
export function prompt(text, stamp, ...more) {
  return el("div", "prompt", text.trim() && el("p", "bubble", text), ...more, time(stamp));
}

/** @param {Json[]} entries */
function plan(entries) {
  const done = entries.filter((entry) => entry.status === "completed").length;
  const steps = entries.map(({ content, status }) => {
    const stage = status === "completed" ? "done" : status === "in_progress" ? "current" : "to do";
    const mark = el(
      "span",
      { role: "img", ariaLabel: stage },
      icon(stage === "done" ? "done" : "circle"),
    );
    return el("li", stage === "to do" ? "" : stage, mark, stringOf(content));
  });
  const progress = el("span", "quiet", `${done} of ${entries.length} done`);
  return el("div", "plan", el("header", "", "Plan", progress), el("ol", "", ...steps));
}
