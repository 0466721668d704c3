// What has been typed, attached and commented for a conversation, and not yet sent.

import { keep, kept, keyOf } from "../server/storage.js";
import { size } from "../ui/format.js";

const MAX_FILES = 10;
const MAX_BYTES = 24_000_000;

/** @type {Map<string, Draft>} */
const drafts = new Map();

/** @param {string} name A conversation's id, or `new`. */
export function draftOf(name) {
  const draft = drafts.get(name) ?? new Draft(name);
  drafts.set(name, draft);
  return draft;
}

/** It fires `change`. Words are stored at once, so that no keystroke is lost when the page closes. */
export class Draft extends EventTarget {
  /** @type {Said} */
  said;
  #name;
  #otherTabs;

  /** @param {string} name */
  constructor(name) {
    super();
    this.#name = `draft ${name} `;
    const words = JSON.parse(localStorage.getItem(keyOf(this.#name)) ?? "{}");
    this.said = { input: "", comments: [], ...words, files: [] };
    this.#otherTabs = new BroadcastChannel(keyOf(this.#name));
    this.#otherTabs.onmessage = ({ data }) => this.#take(data);
    kept(this.#name).then(([files]) => files && this.add({ files }));
  }

  get isEmpty() {
    const { input, files, comments } = this.said;
    return !(input.trim() || files.length || comments.length);
  }

  /** @param {Partial<Said>} changes */
  change(changes) {
    this.#share(changes);
    this.#store(Boolean(changes.files));
  }

  /** @param {Partial<Said>} more */
  add({ input = "", files = [], comments = [] }) {
    this.change({
      input: [input, this.said.input].filter(Boolean).join("\n\n"),
      files: [...this.said.files, ...files],
      comments: [...this.said.comments, ...comments],
    });
  }

  /** Each is read now, as the file on the disk may change. Throws if they do not fit.
   * @param {File[]} chosen */
  async attach(chosen) {
    const all = [...this.said.files, ...chosen];
    const bytes = all.reduce((sum, file) => sum + file.size, 0);
    if (all.length > MAX_FILES || bytes > MAX_BYTES) {
      throw new Error(
        `A prompt takes ${MAX_FILES} files, of ${size(MAX_BYTES)} in all, and these would be ${all.length} of ${size(bytes)}. Upload larger ones under Files.`,
      );
    }
    const copy = async (/** @type {File} */ file) => {
      const content = await file.arrayBuffer().catch(() => {
        throw new Error(`${file.name} cannot be read. A folder must be packed into one file.`);
      });
      return new File([content], file.name, { type: file.type });
    };
    this.add({ files: await Promise.all(chosen.map(copy)) });
  }

  /** Empties it at once. It stays stored until `hold` has stored it elsewhere.
   * @param {(said: Said) => Promise<unknown>} hold */
  async handOver(hold) {
    const { said } = this;
    this.#share({ input: "", files: [], comments: [] });
    await hold(said);
    this.#store(true);
  }

  /** @param {Partial<Said>} changes */
  #share(changes) {
    this.#otherTabs.postMessage(changes);
    this.#take(changes);
  }

  /** @param {Partial<Said>} changes */
  #take(changes) {
    this.said = { ...this.said, ...changes };
    this.dispatchEvent(new Event("change"));
  }

  /** @param {boolean} withFiles */
  #store(withFiles) {
    const { input, comments, files } = this.said;
    const key = keyOf(this.#name);
    if (withFiles) keep(this.#name, files.length ? files : null);
    localStorage.removeItem(key);
    try {
      if (input || comments.length) localStorage.setItem(key, JSON.stringify({ input, comments }));
    } catch {
      // It is too long to keep, and can still be sent.
    }
  }
}
