// The page's one event stream. After any break it goes on from the last event that it saw.

import { batchesOf, call, Refused, request } from "./requests.js";

const RETRY_MS = 1000;
const PAGE_MS = 60_000;

/** @type {Set<(events: LogEvent[]) => void>} */
const listeners = new Set();
/** @type {AbortController | null} */
let running = null;
let cursor = 0;

/** Sets the cursor to the present. */
export async function startFromNow() {
  cursor = (await call("event_list", { after: "latest", limit: 1 })).next ?? 0;
}

/** Returns the `seq` after which the listener hears every event.
 * @param {AbortSignal | null} signal @param {(events: LogEvent[]) => void} listener */
export function onEvents(signal, listener) {
  listeners.add(listener);
  signal?.addEventListener("abort", () => listeners.delete(listener));
  return cursor;
}

/** @param {number} heartbeat The seconds between the supervisor's signs of life. */
export async function openStream(heartbeat) {
  if (running) return;
  running = new AbortController();
  const { signal } = running;
  while (!signal.aborted) {
    try {
      await read(signal, (2 * heartbeat + 5) * 1000);
    } catch (error) {
      // The cursor is from another log, so all that the page shows is out of date.
      if (error instanceof Refused && error.status === 400) return location.reload();
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

export function closeStream() {
  running?.abort();
  running = null;
}

/** A connection can die without a word, so a long silence ends it too.
 * @param {AbortSignal} closed @param {number} patience */
async function read(closed, patience) {
  const silence = new AbortController();
  const watch = () => setTimeout(() => silence.abort(), patience);
  let timer = watch();
  try {
    const signal = AbortSignal.any([closed, silence.signal]);
    for await (const events of batchesOf(await request(`/events?after=${cursor}`, { signal }))) {
      if (closed.aborted) return;
      clearTimeout(timer);
      timer = watch();
      if (!events.length) continue;
      cursor = events.at(-1).seq;
      for (const listener of [...listeners]) listener(events);
    }
  } finally {
    clearTimeout(timer);
    silence.abort();
  }
}

/** A conversation's last events before a `seq`, oldest first.
 * @param {string} conversationId @param {number} before @param {number} limit */
export async function eventsBefore(conversationId, before, limit) {
  const query = new URLSearchParams({ conversationId, before: `${before}`, limit: `${limit}` });
  const response = await request(`/events?${query}`, { signal: AbortSignal.timeout(PAGE_MS) });
  /** @type {LogEvent[]} */
  const events = [];
  for await (const batch of batchesOf(response)) events.push(...batch);
  return events;
}
