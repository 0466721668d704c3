// One task of an agent that has no events. Its output comes from `interaction_await`.

import { call, mayPass } from "../server/requests.js";
import { may } from "../server/state.js";
import { Terminal } from "../text/terminal.js";
import { stringOf } from "../text/visible.js";
import { button } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { badge, note } from "../ui/notes.js";
import { messageOf } from "../ui/toast.js";
import { prompt } from "./blocks.js";
import { stop } from "./progress.js";

const MAX_PROGRESS_CHARACTERS = 2_000_000;

export class Run {
  /** How far its output has been read. @type {"unasked" | "wanted" | "reading" | "read"} */
  reading = "unasked";
  #output = el("div", "stack");
  #status = el("div", "progress");
  #shown = "";
  #onChange;

  /** @param {Interaction} interaction @param {() => void} onChange */
  constructor(interaction, onChange) {
    this.interaction = interaction;
    this.#onChange = onChange;
    if (this.isPending) this.reading = "wanted";
    const text = stringOf(interaction.input) || `Task ${interaction.interactionId}`;
    this.node = el(
      "article",
      "turn",
      prompt(text, interaction.startedAt),
      this.#output,
      this.#status,
    );
  }

  get isPending() {
    return this.interaction.state === "pending";
  }

  draw() {
    const version = `${this.interaction.state} ${this.reading === "unasked"}`;
    if (version === this.#shown) return;
    this.#shown = version;
    const ask = () => {
      this.reading = "wanted";
      this.#onChange();
    };
    const small = { style: "bare small" };
    fill(
      this.#status,
      badge(stringOf(this.interaction.state)),
      this.reading === "unasked" && button("Show the output", ask, small),
      this.isPending &&
        may("run") &&
        button("Cancel", () => stop(this.interaction.interactionId), small),
    );
  }

  /** @param {AbortSignal} signal */
  async read(signal) {
    const { interactionId } = this.interaction;
    const terminal = new Terminal();
    let length = 0;
    const onProgress = (/** @type {string} */ text) => {
      if (length > MAX_PROGRESS_CHARACTERS) return;
      if (!length) fill(this.#output, el("div", "listing", terminal.node));
      length += text.length;
      terminal.write(text);
      if (length > MAX_PROGRESS_CHARACTERS)
        this.#output.append(note("plain", "The rest is shown when it ends."));
    };
    this.reading = "reading";
    try {
      const { value, truncated } = await call(
        "interaction_await",
        { interactionId },
        { signal, onProgress },
      );
      const text = typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2);
      const cut = truncated && note("wait", "A limit cut this output short.");
      fill(this.#output, cut, el("div", "listing", new Terminal().write(text || "No output.")));
      this.#end("completed");
    } catch (error) {
      if (mayPass(error)) {
        this.reading = "wanted"; // It is read again at the next poll.
        return;
      }
      this.#output.append(note("plain", messageOf(error)));
      this.#end("ended");
    }
  }

  /** @param {string} state It stands until the agent's own list says otherwise. */
  #end(state) {
    this.reading = "read";
    if (this.isPending) this.interaction = { ...this.interaction, state };
    this.#onChange();
  }
}
