// A program's output with its ANSI colours. Every other escape sequence is dropped.

import { el } from "../ui/dom.js";

const ESCAPE =
  // biome-ignore lint/suspicious/noControlCharactersInRegex: These are what it is there to find.
  /\x1b\[([0-?]*)[ -/]*([@-~]|$)|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]?|[\0-\x08\x0b-\x1f\x7f]/g;
// The theme chooses the shades, so that no colour is unreadable on its background.
const COLOURS = ["grey", "red", "green", "yellow", "blue", "magenta", "cyan", ""];
const PIECE_CHARACTERS = 8000;
const MAX_CODES = 32;

/** @typedef {{colour: string, bold: boolean, dim: boolean, italic: boolean}} Pen */
/** @type {Pen} */
const PLAIN = { colour: "", bold: false, dim: false, italic: false };
/** @type {Record<number, Partial<Pen>>} */
const CODES = {
  0: PLAIN,
  1: { bold: true },
  2: { dim: true },
  3: { italic: true },
  22: { bold: false, dim: false },
  23: { italic: false },
  39: { colour: "" },
};

/** Output that grows. Only its last piece is drawn again, so a long one stays quick. */
export class Terminal {
  #piece = el("div");
  #text = "";
  #pen = PLAIN;

  constructor(style = "") {
    this.node = el("pre", `terminal ${style}`, this.#piece);
  }

  /** @param {string} text */
  write(text) {
    this.#text += text;
    for (;;) {
      const end = this.#text.indexOf("\n", PIECE_CHARACTERS) + 1;
      if (!end) break;
      this.#pen = paint(this.#piece, this.#text.slice(0, end), this.#pen);
      this.#text = this.#text.slice(end);
      this.#piece = this.node.appendChild(el("div"));
    }
    paint(this.#piece, this.#text, this.#pen);
    return this.node;
  }
}

/** @param {string} text */
export function withoutEscapes(text) {
  return text.replace(ESCAPE, "");
}

/** Returns the pen as the text leaves it.
 * @param {HTMLElement} parent @param {string} output @param {Pen} first */
function paint(parent, output, first) {
  const text = output.includes("\r") ? output.split("\n").map(lastDraft).join("\n") : output;
  let [pen, at] = [first, 0];
  const write = (/** @type {string} */ run) => {
    const styles = [pen.colour, pen.bold && "bold", pen.dim && "dim", pen.italic && "italic"];
    const style = styles.flatMap((name) => (name ? `ansi-${name}` : [])).join(" ");
    if (run) parent.append(style ? el("span", style, run) : run);
  };
  parent.replaceChildren();
  for (const found of text.matchAll(ESCAPE)) {
    write(text.slice(at, found.index));
    at = found.index + found[0].length;
    if (found[2] === "m")
      pen = restyled(pen, (found[1] ?? "").split(/[;:]/, MAX_CODES).map(Number));
  }
  write(text.slice(at));
  return pen;
}

/** A progress bar draws its line again after each carriage return. @param {string} line */
function lastDraft(line) {
  return line.split("\r").findLast(withoutEscapes) ?? line;
}

/** @param {Pen} old @param {number[]} codes */
function restyled(old, codes) {
  const pen = { ...old };
  for (let code = codes.shift(); code !== undefined; code = codes.shift()) {
    if (code === 38 || code === 48) {
      const colour = nearest(codes.splice(0, codes.shift() === 2 ? 3 : 1));
      if (code === 38) pen.colour = colour;
    } else if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) {
      pen.colour = COLOURS[code % 10] ?? "";
    } else {
      Object.assign(pen, CODES[code]);
    }
  }
  return pen;
}

/** @param {number[]} values One of 256 colours, or red, green and blue. @returns {string} */
function nearest(values) {
  if (values.length < 3) {
    const number = values[0] ?? 7;
    if (number < 16) return COLOURS[number % 8] ?? "";
    if (number > 231) return "grey";
    return nearest([36, 6, 1].map((step) => Math.floor((number - 16) / step) % 6));
  }
  const middle = (Math.max(...values) + Math.min(...values)) / 2;
  return (
    COLOURS[values.reduce((bits, value, at) => bits + (value > middle ? 1 << at : 0), 0)] ?? ""
  );
}
