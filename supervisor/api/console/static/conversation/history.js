// The events of one conversation that the page holds: its end, and as much as was read back.

import { eventsBefore, onEvents } from "../server/events.js";
import { Transcript } from "./transcript.js";

const FIRST_PAGE_EVENTS = 300;
const PAGE_EVENTS = 1000;
// One step back reads until it has this many blocks, or this many pages.
const STEP_BLOCKS = 40;
const STEP_PAGES = 12;
const MOST_EVENTS = 50_000;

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

  /** Reads one step back. The function that it returns adds that step to the transcript. */
  async readEarlier() {
    /** @type {LogEvent[]} */
    let older = [];
    let isWhole = false;
    for (let pages = 0; pages < STEP_PAGES && !isWhole; pages++) {
      if (new Transcript(older).blockCount >= STEP_BLOCKS) break;
      const limit = pages ? PAGE_EVENTS : FIRST_PAGE_EVENTS;
      const page = await eventsBefore(this.#id, older[0]?.seq ?? this.#before, limit);
      older = page.concat(older);
      isWhole = !page.length;
    }
    return () => this.#keep(older.concat(this.#events), isWhole);
  }

  /** Past the limit, forgets the older half. It can be read again. */
  trim() {
    if (this.#events.length > MOST_EVENTS) this.#keep(this.#events.slice(-MOST_EVENTS / 2), false);
  }

  /** @param {LogEvent[]} events @param {boolean} isWhole */
  #keep(events, isWhole) {
    this.#events = events;
    this.#before = events[0]?.seq ?? this.#before;
    this.isWhole = isWhole;
    this.transcript = new Transcript(events);
  }
}
