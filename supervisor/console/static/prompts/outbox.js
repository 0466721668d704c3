// Prompts on their way. Each is stored until the supervisor has it, and has an id by which the
// supervisor takes it only once, however often it is sent.

import { call, mayPass } from "../server/requests.js";
import { hasConversations, state, update } from "../server/state.js";
import { keep, kept } from "../server/storage.js";
import { announce, messageOf, report } from "../ui/toast.js";

const RETRY_MS = 2000;
const PATIENCE_MS = 600_000; // After this, the user may no longer want it.

/**
 * @typedef {object} Letter
 * @property {string} id
 * @property {string} box The name of the draft that it came from: a conversation's id, or `new`.
 * @property {Said} said
 * @property {number} sentAt
 * @property {object} [opening] The arguments for the conversation that it opens first.
 * @property {string} [steers] The running task that it corrects.
 * @property {string} [trouble] Why it has not arrived.
 * @property {boolean} [isHeld] It waits for the user.
 * @property {boolean} [isRefused] If not, it may have arrived, with only the reply lost.
 */

/** Oldest first. @type {Letter[]} */
export const letters = [];
/** It fires `opened`, `sent` and `refused`, each with the letter and the result as its detail. */
const outbox = new EventTarget();
/** Each tab takes up the stored letters, so it must hear of those that are done with. */
const discarded = new BroadcastChannel("supervisor.discarded");
discarded.onmessage = ({ data }) => drop(data);
let isSending = false;

/** Takes up what an earlier page has left. */
export async function startOutbox() {
  for (const letter of await kept("letter ")) {
    if (!hasConversations()) hold(letter, "It may or may not have arrived.");
    letters.push(letter);
  }
  update({});
  sendAll();
  setInterval(() => state.reachable && sendAll(), RETRY_MS);
}

/** Resolves once it is stored. @param {Omit<Letter, "id" | "sentAt">} wanted */
export async function post(wanted) {
  const random = crypto.getRandomValues(new Uint32Array(2)).join("");
  const letter = { ...wanted, id: `${Date.now()}-${random}`, sentAt: Date.now() };
  const storing = store(letter);
  letters.push(letter);
  update({});
  await storing;
  sendAll();
}

/** @param {Letter} letter */
export async function sendAgain(letter) {
  await store(Object.assign(letter, { sentAt: Date.now(), isHeld: false, trouble: "" }));
  update({});
  sendAll();
}

/** @param {Letter} letter */
export async function discard(letter) {
  drop(letter.id);
  discarded.postMessage(letter.id);
  await keep(`letter ${letter.id}`, null);
}

/** @param {string} id */
function drop(id) {
  const at = letters.findIndex((letter) => letter.id === id);
  if (at < 0) return;
  letters.splice(at, 1);
  update({});
}

/** One after another, so that they arrive as they were typed. */
async function sendAll() {
  if (isSending) return;
  isSending = true;
  const next = () => letters.find((each) => !each.isHeld);
  for (let letter = next(); letter && (await isSettled(letter)); ) letter = next();
  isSending = false;
  update({});
}

/** Resolves to false if it is to be tried again later. @param {Letter} letter */
async function isSettled(letter) {
  if (Date.now() > letter.sentAt + PATIENCE_MS) {
    await store(hold(letter, "The supervisor was out of reach for a long time."));
    return true;
  }
  try {
    letter.trouble = "";
    const result = await deliver(letter);
    await discard(letter);
    if (result.notes) announce(result.notes.join(" "));
    tell("sent", letter, result);
  } catch (error) {
    letter.trouble = messageOf(error);
    letter.isRefused = !mayPass(error);
    // An agent that keeps its own history knows no request's id, and might run it twice.
    if (mayPass(error) && hasConversations()) return false;
    await store(hold(letter, letter.trouble));
    report(error);
    if (letter.isRefused) tell("refused", letter, null);
  }
  return true;
}

/** @param {Letter} letter */
async function deliver(letter) {
  const { id: requestId, said, steers } = letter;
  const { input, comments } = said;
  if (!hasConversations()) return call("interaction_start", { input });
  if (letter.opening) {
    const made = await call("conversation_new", { ...letter.opening, requestId });
    await store(Object.assign(letter, { box: made.conversationId, opening: undefined }));
    tell("opened", letter, made);
  }
  const attachments = await Promise.all(said.files.map(encoded));
  const prompt = { input, attachments, comments, requestId };
  return steers
    ? call("interaction_steer", { ...prompt, interactionId: steers })
    : call("interaction_start", { ...prompt, conversationId: letter.box });
}

/** @param {File} file */
async function encoded(file) {
  const reader = new FileReader();
  reader.readAsDataURL(new Blob([file]));
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  if (reader.error) throw new Error(`${file.name} can no longer be read. Attach it again.`);
  const data = String(reader.result).split(",")[1] ?? "";
  return { name: file.name, mimeType: file.type, data };
}

/** @param {Letter} letter @param {string} trouble */
function hold(letter, trouble) {
  return Object.assign(letter, { trouble, isHeld: true });
}

/** @param {Letter} letter */
function store(letter) {
  return keep(`letter ${letter.id}`, letter);
}

/** @param {string} type @param {Letter} letter @param {Json} result */
function tell(type, letter, result) {
  outbox.dispatchEvent(new CustomEvent(type, { detail: { letter, result } }));
}

/** @param {AbortSignal} signal @param {"opened" | "sent" | "refused"} type
 * @param {(letter: Letter, result: Json) => unknown} listener */
export function onLetter(signal, type, listener) {
  const hear = (/** @type {Json} */ { detail }) => listener(detail.letter, detail.result);
  outbox.addEventListener(type, hear, { signal });
}
