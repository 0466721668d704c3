// Whoever approves a text must see all of it, in the order in which a program will read it.

const INVISIBLE = /(?![\n\t])[\p{C}\p{Default_Ignorable_Code_Point}\u2028\u2029]/gu;

/** An agent may send any JSON where text belongs. @param {unknown} value @returns {string} */
export function stringOf(value) {
  return typeof value === "string" ? value : value == null ? "" : JSON.stringify(value);
}

/** Spells out control characters, and those that are invisible or turn the text around.
 * @param {unknown} text */
export function visible(text) {
  return stringOf(text).replace(INVISIBLE, (found) => `\\u{${found.codePointAt(0)?.toString(16)}}`);
}

/** The same for a name, in which a line break would mislead too. @param {unknown} name */
export function visibleName(name) {
  return visible(name).replaceAll("\n", "\\n");
}
