// Markdown as nodes. HTML in it stays text, and an image becomes a link.

import { copyButton } from "../ui/controls.js";
import { el, keyed } from "../ui/dom.js";
import { ENTITIES } from "../vendor/entities.js";
import { Lexer, Tokenizer } from "../vendor/marked-18.4.5.js";
import { highlighted } from "./highlight.js";
import { withoutEscapes } from "./terminal.js";
import { visibleCode } from "./visible.js";

const MAX_DEPTH = 16; // What lies deeper is shown as it was written.
const MAX_COLUMNS = 50;
const HEADINGS = /** @type {const} */ (["h2", "h3", "h4", "h5", "h6", "h6"]);
const ENTITY = /&(?:#(\d{1,7})|#[xX]([\da-fA-F]{1,6})|(\w{2,32}));/g;

class WithoutHtml extends Tokenizer {
  html() {}
  tag() {}
}

/** Returns a function that shows a growing text in `parent`. Finished blocks are left alone.
 * @param {HTMLElement} parent */
export function markdownIn(parent) {
  /** @type {Parsed} */
  let read;
  const show = keyed(parent, (/** @type {{toJSON(): string, token: Json}} */ { token }) =>
    read.block(token, 0),
  );
  parent.classList.add("markdown");
  return (/** @type {string} */ text) => {
    read = new Parsed(withoutEscapes(text).replace(/\r\n?/g, "\n"));
    const links = JSON.stringify(read.links);
    const keyOf = (/** @type {string} */ raw) => raw.trimEnd() + (raw.includes("]") ? links : "");
    show(read.blocks.map((token) => ({ token, toJSON: () => keyOf(token.raw) })));
  };
}

/** @param {string} text */
export function markdown(text) {
  const node = el("div");
  markdownIn(node)(text);
  return node;
}

/** A text that is cut into blocks. The words within one are read only when it is drawn. */
class Parsed {
  #lexer = new Lexer({ gfm: true, tokenizer: new WithoutHtml() });

  /** @param {string} text */
  constructor(text) {
    this.blocks = shown(unlessTooDeep(text, () => this.#lexer.blockTokens(text, [])));
    this.links = this.#lexer.tokens.links;
  }

  /** @param {Json} token @param {number} depth @returns {HTMLElement} */
  block(token, depth) {
    switch (depth < MAX_DEPTH ? token.type : "verbatim") {
      case "paragraph":
      case "text":
        return this.#words(el("p"), token.text);
      case "heading":
        return this.#words(el(HEADINGS[token.depth - 1] ?? "h6"), token.text);
      case "hr":
        return el("hr");
      case "code":
        return code(token.text, token.lang?.match(/^[\w+#-]*/)[0] ?? "");
      case "blockquote":
        return this.#nest(el("blockquote"), token.tokens, depth);
      case "list":
        return this.#list(token, depth);
      case "table":
        return this.#table(token);
      default:
        return el("p", "", token.raw);
    }
  }

  /** @param {HTMLElement} parent @param {Json[]} tokens @param {number} depth */
  #nest(parent, tokens, depth) {
    for (const token of shown(tokens)) parent.append(this.block(token, depth + 1));
    return parent;
  }

  /** @param {Json} list @param {number} depth */
  #list({ ordered, start, items }, depth) {
    const node = ordered ? el("ol", { start }) : el("ul");
    for (const { tokens, task, checked } of items) {
      const [first] = task ? shown(tokens) : [];
      if (first?.text) first.text = first.text.replace(/^(\[[ xX]\] +)?/, checked ? "☑ " : "☐ ");
      node.append(this.#nest(el("li"), tokens, depth));
    }
    return node;
  }

  /** @param {Json} table */
  #table({ header, rows }) {
    const row = (/** @type {"th" | "td"} */ tag, /** @type {Json[]} */ cells) => {
      const rest = cells.slice(MAX_COLUMNS).map(({ text }) => text);
      const kept = [
        ...cells.slice(0, MAX_COLUMNS),
        ...(rest.length ? [{ text: rest.join(" | ") }] : []),
      ];
      return el(
        "tr",
        "",
        ...kept.map(({ text, align }) => this.#words(el(tag, align ?? ""), text)),
      );
    };
    const body = el("tbody");
    for (const cells of rows) body.append(row("td", cells));
    return el("div", "table", el("table", "", el("thead", "", row("th", header)), body));
  }

  /** @param {HTMLElement} parent @param {string} text */
  #words(parent, text) {
    return spans(
      parent,
      unlessTooDeep(text, () => this.#lexer.inlineTokens(text)),
      0,
    );
  }
}

/** The lexer recurses. @param {string} raw @param {() => Json[]} lex */
function unlessTooDeep(raw, lex) {
  try {
    return lex();
  } catch {
    return [{ type: "verbatim", raw }];
  }
}

/** @param {Json[]} tokens */
function shown(tokens) {
  return tokens.filter(({ type }) => !["space", "def", "checkbox"].includes(type));
}

/** @param {string} source @param {string} language */
function code(source, language) {
  const listing = el("pre", "", highlighted(visibleCode(source), language));
  return el(
    "div",
    "code",
    listing,
    copyButton(() => source),
  );
}

/** @param {HTMLElement} parent @param {Json[]} tokens @param {number} depth */
function spans(parent, tokens, depth) {
  for (const token of tokens) parent.append(depth < MAX_DEPTH ? span(token, depth + 1) : token.raw);
  return parent;
}

/** @param {Json} token @param {number} depth @returns {Node | string} */
function span({ type, raw, text, tokens, href }, depth) {
  switch (type) {
    case "text":
      return withCharacters(raw);
    case "escape":
      return text;
    case "br":
      return "\n";
    case "codespan":
      return el("code", "", visibleCode(text));
    case "strong":
    case "em":
      return spans(el(type), tokens, depth);
    case "del":
      return spans(el("s"), tokens, depth);
    case "image":
      return link(withCharacters(href), `Image: ${withCharacters(text || href)}`);
    case "link": {
      if (!raw.startsWith("[")) return link(href, text);
      // Words that show an address lead to that address, and to no other.
      const words = spans(el("span"), tokens, depth);
      const address = words.textContent?.match(/\b(?:https?:\/\/|www\.)\S*[^\s.,;:!?'")\]]/i)?.[0];
      const target = address?.replace(/^www\./i, "http://$&") ?? withCharacters(href);
      return words.querySelector("a") ? words : link(target, words.textContent ? words : target);
    }
    default:
      return raw;
  }
}

/** Puts the characters in place of `&amp;` and the like. @param {string} text */
function withCharacters(text) {
  return text.replace(ENTITY, (written, decimal, hex, name) => {
    if (name) return ENTITIES[`${name};`] ?? written;
    const point = hex ? Number.parseInt(hex, 16) : Number(decimal);
    return point > 0 && point <= 0x10ffff ? String.fromCodePoint(point).toWellFormed() : "\ufffd";
  });
}

/** Only a whole web or mail address becomes a link. @param {string} target @param {Child} label */
function link(target, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(target) || !URL.canParse(target)) {
    return el("span", { title: target }, label);
  }
  const { href } = new URL(target);
  return el("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}
