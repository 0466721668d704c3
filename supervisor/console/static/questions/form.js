// The form of an `input` question: a flat JSON Schema, as MCP and ACP define it.

import { stringOf, visible } from "../text/visible.js";
import { labelled, select } from "../ui/controls.js";
import { el } from "../ui/dom.js";

/** @typedef {{node: HTMLElement, read: () => unknown}} Field */

/** `read` gives the content, or null if the browser has just shown what is wrong with it.
 * @param {Json} schema */
export function formFor(schema) {
  const required = Array.isArray(schema.required) ? schema.required : [];
  const fields = fieldsOf(schema).map(([name, shape]) => ({
    name,
    ...field(visible(shape.title ?? name), shape, required.includes(name)),
  }));
  const node = el("form", "stack", ...fields.map((each) => each.node));
  node.onsubmit = (event) => event.preventDefault();
  const content = () => Object.fromEntries(fields.map((each) => [each.name, each.read()]));
  return { node, read: () => (node.reportValidity() ? content() : null) };
}

/** @param {Json} schema @returns {[string, Json][]} */
export function fieldsOf(schema) {
  return Object.entries(schema.properties ?? {}).filter(([, shape]) => shape instanceof Object);
}

/** @param {string} label @param {Json} shape @param {boolean} required @returns {Field} */
function field(label, shape, required) {
  const hint = typeof shape.description === "string" ? visible(shape.description) : undefined;
  const choices = choicesOf(shape);
  if (shape.type === "boolean") {
    const box = el("input", { type: "checkbox", checked: shape.default === true });
    const node = el("label", "check", box, label, hint && el("small", "", hint));
    return { node, read: () => box.checked };
  }
  if (shape.type === "array" && choices.length) return checkboxes(label, hint, choices);
  const isNumber = shape.type === "number" || shape.type === "integer";
  const step = shape.type === "integer" ? "1" : "any";
  const control = choices.length
    ? select([["", "Choose…"], ...choices])
    : el("input", isNumber ? { type: "number", step } : {});
  control.required = required;
  control.value = stringOf(shape.default);
  const read = () => {
    if (control.value === "") return undefined;
    if (shape.type === "array") return control.value.split(",").map((part) => part.trim());
    return isNumber ? Number(control.value) : control.value;
  };
  return { node: labelled(label, control, hint), read };
}

/** @param {string} label @param {string | undefined} hint @param {[string, string][]} choices */
function checkboxes(label, hint, choices) {
  const boxes = choices.map(([value, title]) => el("input", { type: "checkbox", value, title }));
  const rows = boxes.map((box) => el("label", "check", box, box.title));
  const node = el("fieldset", "", el("legend", "", label), hint && el("small", "", hint), ...rows);
  return { node, read: () => boxes.filter((box) => box.checked).map((box) => box.value) };
}

/** @param {Json} shape @returns {[value: string, label: string][]} */
function choicesOf(shape) {
  const listed = shape.enum ?? shape.oneOf ?? shape.anyOf;
  if (!Array.isArray(listed)) return shape.items instanceof Object ? choicesOf(shape.items) : [];
  return listed.flatMap((entry) => {
    const value = entry?.const ?? entry;
    return typeof value === "string" ? [[value, visible(entry.title ?? value)]] : [];
  });
}
