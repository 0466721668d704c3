// Whoever approves a text must see all of it, in the order in which a program will read it.

const INVISIBLE = /(?![\n\t])[\p{C}\p{Default_Ignorable_Code_Point}\u2028\u2029]/gu;
const IN_PLACE =
  /\u{1f3f4}[\u{e0061}-\u{e007a}]{4,6}\u{e007f}|[#*\d]\ufe0f\u20e3|(?![\p{ASCII}\p{Default_Ignorable_Code_Point}])[\p{L}\p{M}\p{S}\p{P}]\p{Variation_Selector}?[\u200c-\u200f\u061c]?/u;
const OUT_OF_PLACE = new RegExp(`(${IN_PLACE.source})|${INVISIBLE.source}`, "gu");
// No shell takes these for a space, so a `#` after one of them does not begin a comment.
const FALSE_SPACE = /(?! )[\p{Zs}\u2800]/gu;
const TURNING = /\p{Bidi_Control}/gu;

/** An agent may send any JSON where text belongs. @param {unknown} value @returns {string} */
export function stringOf(value) {
  return typeof value === "string" ? value : value == null ? "" : JSON.stringify(value);
}

/** Spells out control characters, and all that are invisible or turn the text around.
 * @param {unknown} text */
export function visibleExactly(text) {
  return stringOf(text).replace(INVISIBLE, spelledOut);
}

/** The same, but for those that are part of an emoji or of a word in another script.
 * @param {unknown} text */
export function visible(text) {
  return stringOf(text).replace(OUT_OF_PLACE, (found, inPlace) => inPlace ?? spelledOut(found));
}

/** The same for a name, in which a line break would mislead too. @param {unknown} name */
export function visibleName(name) {
  return visible(name).replaceAll("\n", "\\n");
}

/** Like `visibleExactly`, for a command, in which a character that looks like a space would mislead too.
 * @param {unknown} command */
export function visibleCommand(command) {
  return visibleExactly(command).replace(FALSE_SPACE, spelledOut);
}

/** Spells out only what turns the text around, so that emoji stay whole. @param {string} code */
export function visibleCode(code) {
  return code.replace(TURNING, spelledOut);
}

/** @param {string} character */
function spelledOut(character) {
  return `\\u{${character.codePointAt(0)?.toString(16)}}`;
}
