// The events of one conversation that the page holds: its end, and as much as was read back.

import { eventsBefore, onEvents } from "../server/events.js";
import { Transcript } from "./transcript.js";

const FIRST_PAGE_EVENTS = 300;
const PAGE_EVENTS = 1000;
// One step back reads until it has this many blocks, characters or pages.
const STEP_BLOCKS = 40;
const STEP_CHARACTERS = 500_000;
const STEP_PAGES = 12;
const MAX_EVENTS = 50_000;

export class History {
  transcript = new Transcript([]);
  /** Whether the first event has been read. */
  isWhole = false;
  /** @type {LogEvent[]} */
  #events = [];
  #id;
  #before;

  /** @param {AbortSignal} signal @param {string} id @param {() => void} onNews */
  constructor(signal, id, onNews) {
    this.#id = id;
    const cursor = onEvents(signal, (events) => {
      const ours = events.filter((event) => event.conversationId === id);
      this.#events.push(...ours);
      for (const event of ours) this.transcript.add(event);
      if (ours.length) onNews();
    });
    this.#before = cursor + 1;
  }

  /** Whether it holds less than one step. */
  get isShort() {
    return !this.isWhole && !fillsStep(this.transcript);
  }

  /** Reads one step back. The function that it returns adds that step to the transcript.
   * @param {boolean} isFirst The first step is one small page, so that the end is shown at once. */
  async readEarlier(isFirst) {
    /** @type {LogEvent[]} */
    let older = [];
    let isWhole = false;
    for (let pages = 0; pages < (isFirst ? 1 : STEP_PAGES) && !isWhole; pages++) {
      if (fillsStep(new Transcript(older))) break;
      const limit = pages ? PAGE_EVENTS : FIRST_PAGE_EVENTS;
      const page = await eventsBefore(this.#id, older[0]?.seq ?? this.#before, limit);
      older = page.concat(older);
      isWhole = !page.length;
    }
    return () => this.#keep(older.concat(this.#events), isWhole);
  }

  /** Past the limit, forgets the older half. It can be read again. */
  trim() {
    if (this.#events.length > MAX_EVENTS) this.#keep(this.#events.slice(-MAX_EVENTS / 2), false);
  }

  /** @param {LogEvent[]} events @param {boolean} isWhole */
  #keep(events, isWhole) {
    this.#events = events;
    this.#before = events[0]?.seq ?? this.#before;
    this.isWhole = isWhole;
    this.transcript = new Transcript(events);
  }
}

/** @param {Transcript} transcript */
function fillsStep({ blockCount, characterCount }) {
  return blockCount >= STEP_BLOCKS || characterCount >= STEP_CHARACTERS;
}
