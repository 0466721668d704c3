// Making share links, listing them and revoking them.

import { liveList } from "../pages/layout.js";
import { call } from "../server/requests.js";
import { state } from "../server/state.js";
import { visibleName } from "../text/visible.js";
import { button, copyField, dialog, labelled, select } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { time } from "../ui/format.js";
import { note, sentence } from "../ui/notes.js";
import { portsBeside } from "./address.js";

export const NEEDS_TOKEN =
  "Links need token mode. Set `SUPERVISOR_TOKEN` to a long random value, and start the supervisor again.";
const ONLY_HERE =
  "This link works only on this machine. To share it further, put an edge in front, and set `[web] public_url` or `[web] domain`.";
/** @type {[seconds: string, label: string][]} */
const LIFETIMES = [
  ["3600", "An hour"],
  ["86400", "A day"],
  ["604800", "A week"],
  ["2592000", "30 days"],
];

/** Nothing outlasts the sign-in that made it, so the menu offers nothing longer.
 * @param {string} usual */
export function lifetimes(usual) {
  const left = (Date.parse(state.caller.expiresAt ?? "") - Date.now()) / 1000;
  const possible = LIFETIMES.filter(([seconds]) => !(Number(seconds) * 0.99 > left));
  const until = `Until ${time(state.caller.expiresAt).textContent}, when this sign-in ends`;
  if (possible.length < LIFETIMES.length)
    possible.push([`${Math.max(Math.floor(left), 1)}`, until]);
  return select(
    possible,
    possible.some(([seconds]) => seconds === usual) ? usual : possible.at(-1)?.[0],
  );
}

/** @param {number} port */
export function share(port) {
  const title = `Share the app on port ${port}`;
  if (!state.overview.links) return void dialog(title, el("p", "", sentence(NEEDS_TOKEN)));
  const closed = new AbortController();
  const lifetime = lifetimes("86400");
  const name = el("input", { maxLength: 100, placeholder: "Such as: For the design review" });
  const joined = portsBeside(port).map((value) =>
    el("input", { type: "checkbox", value: `${value}` }),
  );
  let shownId = "";
  const made = el("div", "stack");
  const links = linkList(closed.signal, port, (id) => id === shownId && fill(made));
  const make = button(
    "Make a link",
    async () => {
      const ports = joined.filter((box) => box.checked).map((box) => Number(box.value));
      const wanted = { port, ports, name: name.value || null, ttlSeconds: Number(lifetime.value) };
      const { id, url } = await call("view_link", wanted);
      shownId = id;
      const isLocal = /(^|\.)localhost$|^127\.|^\[::1\]$/.test(new URL(url).hostname);
      fill(
        made,
        copyField("Share link", url),
        el("small", "", "Copy it now. It is not shown again."),
        isLocal && note("wait", ONLY_HERE),
      );
      made.querySelector("input")?.focus();
      await links.reload();
    },
    { style: "primary" },
  );
  const about = el(
    "p",
    "quiet",
    "Whoever has the link can do all that the app allows, and nothing else here.",
  );
  const form = el("div", "row bottom", labelled("It works for", lifetime), make);
  const others = el(
    "fieldset",
    { hidden: !joined.length },
    el("legend", "", "Other ports that it calls, such as its API"),
    ...joined.map((box) => el("label", "check", box, `Port ${box.value}`)),
  );
  dialog(title, about, labelled("Name", name), others, form, made, links.node).addEventListener(
    "close",
    () => closed.abort(),
  );
}

/** @param {AbortSignal} signal @param {number} port Only the links to this one, unless it is 0.
 * @param {(id: string) => void} [onRevoked] */
export function linkList(signal, port, onRevoked) {
  const list = liveList(signal, {
    async load() {
      const { links } = await call("view_link_list");
      return links.filter((/** @type {Json} */ link) => !port || link.ports.includes(port));
    },
    empty: port
      ? "No link to this app works now."
      : "No link works now. To make one, choose Share in the preview.",
    row({ id, ports, expiresAt, name, createdBy }) {
      const revoke = async () => {
        await call("view_link_revoke", { id });
        onRevoked?.(id);
        await list.reload();
      };
      const where = `Link to port ${ports.join(", ")}`;
      const title = el("strong", "", name ? `${visibleName(name)} · ${where}` : where);
      const maker = createdBy && `By ${createdBy.replace(/ \(\w+\)$/, "")} · `;
      const facts = el("small", "", maker, el("code", "", id), " · until ", time(expiresAt));
      return [el("div", "grow lines", title, facts), button("Revoke", revoke)];
    },
  });
  return list;
}
