// The form of an `input` question: a flat JSON Schema, as MCP and ACP define it.

import { stringOf, visibleExactly } from "../text/visible.js";
import { labelled, select } from "../ui/controls.js";
import { el } from "../ui/dom.js";

/** @typedef {{node: HTMLElement, read: () => unknown}} Field */

let groups = 0;

/** `read` gives the content, or null if the browser has just shown what is wrong with it.
 * @param {Json} schema */
export function formFor(schema) {
  const required = Array.isArray(schema.required) ? schema.required : [];
  const fields = fieldsOf(schema).map(([name, shape]) => ({
    name,
    ...field(visibleExactly(shape.title ?? name), shape, required.includes(name)),
  }));
  const node = el("form", "stack", ...fields.map((each) => each.node));
  node.onsubmit = (event) => event.preventDefault();
  function read() {
    const content = Object.fromEntries(fields.map((each) => [each.name, each.read()]));
    const isEmpty =
      fields.length > 0 &&
      Object.values(content)
        .flat()
        .every((v) => v === undefined);
    /** @type {HTMLInputElement | null} */
    const first = node.querySelector("input, select");
    first?.setCustomValidity(isEmpty ? "Fill in something, or choose “Do not answer”." : "");
    return node.reportValidity() ? content : null;
  }
  return { node, read };
}

/** @param {Json} schema @returns {[string, Json][]} */
export function fieldsOf(schema) {
  return Object.entries(schema.properties ?? {}).filter(([, shape]) => shape instanceof Object);
}

/** @param {string} label @param {Json} shape @param {boolean} required @returns {Field} */
function field(label, shape, required) {
  const hint =
    typeof shape.description === "string" ? visibleExactly(shape.description) : undefined;
  const choices = choicesOf(shape);
  if (shape.type === "boolean") {
    const box = el("input", { type: "checkbox", checked: shape.default === true });
    const node = el("label", "check", box, label, hint && el("small", "", hint));
    return { node, read: () => box.checked };
  }
  if (choices.length && (shape.type === "array" || choices.some((choice) => choice.about)))
    return listed(label, hint, shape, required);
  const isNumber = shape.type === "number" || shape.type === "integer";
  const step = shape.type === "integer" ? "1" : "any";
  const control = choices.length
    ? select([
        ["", "Choose…"],
        ...choices.map((each) => /** @type {[string, string]} */ ([each.value, each.label])),
      ])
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

/** Checkboxes, or radio buttons, each with its description.
 * @param {string} label @param {string | undefined} hint @param {Json} shape @param {boolean} required */
function listed(label, hint, shape, required) {
  const isOne = shape.type !== "array";
  const kind = isOne
    ? { type: "radio", name: `choice-${++groups}`, required }
    : { type: "checkbox" };
  const rows = choicesOf(shape).map(({ value, label: title, about }) => {
    const box = el("input", { ...kind, value, checked: value === shape.default });
    return { box, node: el("label", "check", box, title, about && el("small", "", about)) };
  });
  const head = [el("legend", "", label), hint && el("small", "", hint)];
  const chosen = () => rows.filter(({ box }) => box.checked).map(({ box }) => box.value);
  const node = el("fieldset", "", ...head, ...rows.map((row) => row.node));
  return { node, read: () => (isOne ? chosen()[0] : chosen()) };
}

/** @param {Json} shape @returns {{value: string, label: string, about: string}[]} */
export function choicesOf(shape) {
  const entries = shape.enum ?? shape.oneOf ?? shape.anyOf;
  if (!Array.isArray(entries)) return shape.items instanceof Object ? choicesOf(shape.items) : [];
  return entries.flatMap((entry) => {
    const value = entry?.const ?? entry;
    if (typeof value !== "string") return [];
    return {
      value,
      label: visibleExactly(entry.title ?? value),
      about: visibleExactly(entry.description),
    };
  });
}
