// Drawing a transcript. A block is drawn again only when it has changed.

import { state } from "../server/state.js";
import { arrange, el, fill } from "../ui/dom.js";
import { note } from "../ui/notes.js";
import { messageOf } from "../ui/toast.js";
import { BLOCK_VIEWS } from "./blocks.js";
import { progressLine } from "./progress.js";

/** @import { Block, Transcript, Turn } from "./transcript.js" */
/** @typedef {{node: HTMLElement, draw: ReturnType<import("./blocks.js").BlockView>, shown: string}} Drawn */

export class Turns {
  node = el("div", "turns");
  /** @type {Map<number, {node: HTMLElement, progress: ReturnType<typeof progressLine>}>} */
  #turns = new Map();
  /** @type {Map<number, Drawn>} */
  #blocks = new Map();
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#signal = signal;
  }

  /** @param {Transcript} transcript */
  draw(transcript) {
    arrange(
      this.node,
      transcript.turns.map((turn) => this.#drawTurn(turn)),
    );
    for (const drawn of [this.#turns, this.#blocks]) {
      for (const [key, { node }] of drawn) if (!this.node.contains(node)) drawn.delete(key);
    }
  }

  /** @param {Turn} turn */
  #drawTurn(turn) {
    const drawn = this.#turns.get(turn.order) ?? {
      node: el("article", "turn"),
      progress: progressLine(turn.id),
    };
    this.#turns.set(turn.order, drawn);
    if (turn.blocks[0]?.type === "prompt") drawn.node.dataset.task = String(turn.id);
    const isOver = turn.blocks.some((block) => block.type === "end");
    const nodes = turn.blocks.map((block) => this.#drawBlock(block, turn, isOver));
    if (!isOver && turn.id !== null) nodes.push(drawn.progress());
    arrange(drawn.node, nodes);
    return drawn.node;
  }

  /** @param {Block} block @param {Turn} turn @param {boolean} isOver */
  #drawBlock(block, turn, isOver) {
    let drawn = this.#blocks.get(block.key);
    if (!drawn) {
      const node = el("div", `block block-${block.type}`);
      drawn = { node, draw: BLOCK_VIEWS[block.type](node), shown: "" };
      this.#blocks.set(block.key, drawn);
    }
    const isOpen = block.type === "question" && !block.data.answer;
    const question = isOpen ? state.questions.find((each) => each.id === block.data.id) : undefined;
    const version = `${block.stamp} ${block.type === "tool" ? isOver : Boolean(question)}`;
    if (drawn.shown === version) return drawn.node;
    drawn.shown = version;
    try {
      drawn.draw(block, { turn, isOver, question, signal: this.#signal });
    } catch (error) {
      // Whatever an agent sends, the rest of the transcript is still shown.
      fill(
        drawn.node,
        note("bad", `This step cannot be shown (${messageOf(error)}). See \`supervisor history\`.`),
      );
    }
    return drawn.node;
  }
}
