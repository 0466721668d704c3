// A question: open, with all that it asks and its buttons, or answered, as one line.

import { conversationOf, may, titleOf } from "../server/state.js";
import { answerQuestion } from "../server/sync.js";
import { exactListing, leftToRight } from "../text/listings.js";
import { visibleCommand, visibleExactly } from "../text/visible.js";
import { Fold } from "../ui/controls.js";
import { el, focusOn } from "../ui/dom.js";
import { time } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { href } from "../ui/places.js";
import { Guard } from "./arming.js";
import { choicesOf, fieldsOf, formFor } from "./form.js";
import { reasonBox } from "./reason.js";

const KINDS = {
  permission: "The agent asks for permission",
  input: "The agent has a question",
  tool_call: "A tool call waits for you",
  host: "The agent wants to reach a host",
  publish: "The agent wants to push",
};
/** @type {Record<string, string>} */
const OUTCOMES = {
  allowed: "Allowed",
  denied: "Denied",
  answered: "Answered",
  expired: "Not answered in time",
  closed: "No longer asked",
};

/** Where the focus was left after the last answer. @type {Element | null} */
let resting = null;

/** @param {Question} question */
export function questionCard(question, { withOrigin = false } = {}) {
  const { kind, title, conversationId: origin } = question;
  const from = withOrigin && origin && conversationOf(origin) ? origin : null;
  const source = from && el("a", { href: href("c", from) }, titleOf(from));
  const card = el(
    "section",
    { className: "question", ariaLabel: `Question: ${title}` },
    el(
      "header",
      "",
      icon(kind === "input" ? "question" : "shield"),
      el("span", "", KINDS[kind]),
      source,
    ),
    el("h3", "", kind === "input" ? visibleExactly(title) : leftToRight(visibleCommand(title))),
    detailOf(question),
  );
  const expiry = el(
    "small",
    "",
    "Without an answer by ",
    time(question.expiresAt),
    ", it is denied.",
  );
  const cannot = el("p", "quiet", "This token lacks the scope “answer”. Ask the owner to answer.");
  card.dataset.question = question.id;
  card.append(...(may("answer") ? controls(question, card) : [cannot]), expiry);
  requestAnimationFrame(() => document.activeElement === resting && focusOn(card));
  return card;
}

/** @param {Question} question */
function detailOf({ kind, title, detail, schema }) {
  if (kind !== "input") return detail && exactListing(detail);
  // It ends with a line for each field, which the form shows, unless that line says more.
  const [first] = fieldsOf(schema);
  const words = first && may("answer") ? detail.split(`\n- ${first[0]}`)[0] : detail;
  const rest = words?.startsWith(title) ? words.slice(title.length).trim() : words;
  return rest && el("p", "prose", visibleExactly(rest));
}

/** @param {Question} question @param {HTMLElement} card */
function controls(question, card) {
  const { id, options, schema } = question;
  const guard = new Guard();
  const answer = (/** @type {object} */ given) => {
    passFocusOn(card);
    return answerQuestion(id, given);
  };
  const fields = schema ? fieldsOf(schema) : [];
  const only = fields.length === 1 ? fields[0]?.[1] : null;
  const isOneChoice = only && only.type !== "array" && options.length > 1;
  const form = schema && !isOneChoice ? formFor(schema) : null;
  if (form) {
    guard.add("Send the answer", "primary", async () => {
      const content = form.read();
      if (content) await answer({ content });
    });
  }
  const reason = schema
    ? null
    : reasonBox(question, (words) => answer({ option: "deny", reason: words }));
  for (const { id: option, label } of options) {
    const style =
      option === "allow"
        ? "primary"
        : option === "deny" || (schema && option !== "decline")
          ? ""
          : "bare";
    const choose = () => (option === "deny" && reason?.send()) || answer({ option });
    if (!form || option === "decline") guard.add(visibleExactly(label), style, choose);
  }
  // Some agents put their question in the field's title.
  const notes = (isOneChoice ? choicesOf(only) : []).map(
    ({ label, about }) => about && `${label}: ${about}`,
  );
  const words = isOneChoice
    ? [only.title, only.description, ...notes].filter(Boolean).map(visibleExactly)
    : [];
  const hint = words.length > 0 && el("p", "prose quiet", words.join("\n"));
  return [form?.node, hint, guard.node, reason?.node].flatMap((node) => node || []);
}

/** The focus goes to the next question, but never to its button, or else stays in this place.
 * @param {HTMLElement} card */
export function passFocusOn(card) {
  const cards = [
    .../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".question")),
  ];
  const next = cards[cards.indexOf(card) + 1] ?? cards.find((each) => each !== card);
  resting = next ? null : card.parentElement;
  focusOn(next ?? card.parentElement ?? card);
}

/** @param {Question} question @param {Json} answer
 * @param {unknown} titleAbove The title of the step above, which need not be said again. */
export function questionRecord(question, answer, titleAbove) {
  const isYes = ["allowed", "answered"].includes(answer?.state);
  const outcome = answer?.option === "decline" ? "Declined" : (OUTCOMES[answer?.state] ?? "Asked");
  const chosen = question.options.find((option) => option.id === answer?.option);
  const isPlain = !chosen || question.schema || chosen.label.toLowerCase() === chosen.id;
  const named = isPlain ? "" : `“${chosen.label}”`;
  const given =
    Object.values(answer?.content ?? {})
      .flat()
      .join(", ") || named;
  const summary = [
    icon(question.kind === "input" ? "question" : "shield"),
    el("span", isYes ? "good" : answer?.state === "denied" ? "bad" : "", outcome),
    el(
      "span",
      "clip",
      titleAbove === question.title
        ? answer?.by && `by ${answer.by}`
        : visibleExactly(question.title),
    ),
    given && el("strong", "clip", visibleExactly(given)),
  ];
  const why = answer?.by ? `${outcome} by ${answer.by}.` : answer?.reason;
  const record = new Fold("step").show(summary, () => [
    question.detail && exactListing(question.detail),
    why && el("p", "quiet", why),
  ]);
  record.dataset.question = question.id;
  return record;
}
