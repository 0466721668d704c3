// Events, folded into turns and their blocks. Pure.

import { stringOf } from "../text/visible.js";

/**
 * `key` is the `seq` of a block's first event, and `stamp` that of its last.
 * @typedef {object} Block
 * @property {"prompt" | "steer" | "message" | "thought" | "plan" | "tool" | "output" | "question" | "notice" | "end"} type
 * @property {number} key
 * @property {number} stamp
 * @property {string} time
 * @property {string} text
 * @property {Json} data
 */

/**
 * An interaction, or with no `id`, what the agent did between two.
 * @typedef {object} Turn
 * @property {string | null} id
 * @property {number} order
 * @property {Block[]} blocks
 * @property {Block} [plan] A later plan takes its place.
 */

export class Transcript {
  /** @type {Map<number, Turn>} */
  #turns = new Map();
  /** @type {Map<string, Block>} */
  questions = new Map();
  /** @type {Map<string, Block>} */
  #calls = new Map();
  #newest = -1;
  blockCount = 0;
  /** Of its messages, thoughts and output. */
  characterCount = 0;

  /** @param {LogEvent[]} events */
  constructor(events) {
    for (const event of events) this.add(event);
  }

  /** An old turn of which only a late notice has been read is left out, until the rest is. */
  get turns() {
    return [...this.#turns.values()]
      .filter(({ id, blocks }) => blocks.some((block) => id === null || block.type !== "notice"))
      .sort((a, b) => a.order - b.order);
  }

  /** @param {LogEvent} event */
  add(event) {
    const { kind, data } = event;
    if (kind === "update") this.#update(event);
    else if (kind === "output") this.#extend(event, "output", data.stream, data.text);
    else if (kind === "question") this.questions.set(data.id, this.#begin(event, "question"));
    else if (kind === "answer") this.#answer(event);
    else this.#begin(event, kind, data.text);
  }

  /** A question names no call, so the one that was denied is known by its title.
   * @param {LogEvent} event */
  #answer(event) {
    const { id, state, reason } = event.data;
    const question = this.questions.get(id);
    change(question, event, { answer: event.data });
    if (state === "denied" && reason) this.#begin(event, "steer", reason);
    if (question?.data.kind !== "permission" || !["denied", "expired"].includes(state)) return;
    const calls = this.#turnOf(event).blocks.filter(
      ({ type, key, data }) => type === "tool" && key < question.key && data.status !== "completed",
    );
    const named = calls.findLast(({ data }) => data.title === question.data.title);
    change(named ?? calls.at(-1), event, { wasDenied: true });
  }

  /** @param {LogEvent} event */
  #update(event) {
    const { sessionUpdate, content, messageId, currentModeId, entries } = event.data;
    if (sessionUpdate === "agent_message_chunk") {
      this.#extend(event, "message", messageId, textOf(content));
    } else if (sessionUpdate === "agent_thought_chunk") {
      this.#extend(event, "thought", messageId, textOf(content));
    } else if (sessionUpdate === "tool_call" || sessionUpdate === "tool_call_update") {
      this.#updateCall(event);
    } else if (sessionUpdate === "plan") {
      const turn = this.#turnOf(event);
      turn.plan ??= this.#begin(event, "plan");
      change(turn.plan, event, { entries: objectsIn(entries) });
    } else if (sessionUpdate === "current_mode_update") {
      this.#begin(event, "notice", `The agent is now in the mode ${stringOf(currentModeId)}.`);
    }
  }

  /** @param {LogEvent} event */
  #updateCall(event) {
    const { sessionUpdate, toolCallId, content, _meta: meta } = event.data;
    const id = stringOf(toolCallId);
    let block = this.#calls.get(id);
    // An id may come again for another call, and a call may go on after its turn has ended.
    const isOver = ["completed", "failed"].includes(block?.data.status);
    if (
      !block ||
      (sessionUpdate === "tool_call" && (isOver || !this.#turnOf(event).blocks.includes(block)))
    ) {
      block = this.#begin({ ...event, data: {} }, "tool");
      this.#calls.set(id, block);
    }
    const given = Object.entries(event.data).filter(([, value]) => value !== null);
    // A later update may replace the content, and the diffs are still what the call did.
    const diffs = objectsIn(content).filter((part) => part.type === "diff");
    change(block, event, {
      ...Object.fromEntries(given),
      diffs: diffs.length ? diffs : block.data.diffs,
    });
    block.text += stringOf((meta?.terminal_output ?? meta?.terminal_output_delta)?.data);
  }

  /** Adds text to the last block, if it is from the same source.
   * @param {LogEvent} event @param {Block["type"]} type @param {unknown} source @param {string} text */
  #extend(event, type, source, text) {
    const last = this.#turnOf(event).blocks.at(-1);
    this.characterCount += text.length;
    if (last?.type === type && (!source || !last.data.source || last.data.source === source)) {
      last.text += text;
      last.stamp = event.seq;
    } else if (type === "output" || text.trim()) {
      this.#begin({ ...event, data: { source } }, type, text);
    }
  }

  /** @param {LogEvent} event @param {Block["type"]} type */
  #begin(event, type, text = "") {
    const { seq, time, data } = event;
    const block = { type, key: seq, stamp: seq, time, text, data };
    this.#turnOf(event).blocks.push(block);
    this.blockCount++;
    return block;
  }

  /** @param {LogEvent} event @returns {Turn} */
  #turnOf({ interactionId: id }) {
    const order = id === null ? this.#newest + 0.5 : Number(id);
    if (id !== null) this.#newest = Math.max(this.#newest, order);
    const turn = this.#turns.get(order) ?? { id, order, blocks: [] };
    this.#turns.set(order, turn);
    return turn;
  }
}

/** @param {Block | undefined} block @param {LogEvent} event @param {object} changes */
function change(block, event, changes) {
  if (block) Object.assign(block, { stamp: event.seq, data: { ...block.data, ...changes } });
}

/** @param {unknown} value @returns {Json[]} */
export function objectsIn(value) {
  return Array.isArray(value) ? value.filter((each) => each instanceof Object) : [];
}

/** One of ACP's content blocks, as Markdown. What is not text is named. @param {Json} content */
export function textOf(content) {
  switch (content?.type) {
    case "text":
      return stringOf(content.text);
    case "resource_link":
      return `[${stringOf(content.title ?? content.name ?? content.uri)}](${stringOf(content.uri)})`;
    case "resource":
      return stringOf(content.resource?.text ?? content.resource?.uri);
    default:
      return content?.type ? `[${stringOf(content.type)}]` : "";
  }
}
