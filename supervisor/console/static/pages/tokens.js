// Tokens and connected clients: listing, making and revoking them.

import { LIFETIMES } from "../preview/sharing.js";
import { call } from "../server/requests.js";
import { state } from "../server/state.js";
import { visibleName } from "../text/visible.js";
import { button, confirmed, copyField, handler, labelled, select } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { time } from "../ui/format.js";
import { badge, empty, note } from "../ui/notes.js";
import { lines, liveList, page, section } from "./layout.js";

const SCOPES = {
  read: "See status, history, diffs and usage",
  run: "Start and stop tasks",
  answer: "Answer questions, and accept changed tools",
  workspace: "Files, commands, undo, services, apps and links",
  admin: "Tokens, logins, and loading and halting the agent",
};

/** @type {View} */
export function tokensView(signal) {
  if (!state.overview.links) {
    const advice =
      "In local mode, all on this machine may do everything. Set `SUPERVISOR_TOKEN` and start the supervisor again to give out tokens.";
    return page(signal, "Tokens", "", empty("key", "There are no tokens in local mode", advice));
  }
  const listOf = (/** @type {boolean} */ ofClients, /** @type {string} */ advice) => {
    const list = liveList(signal, {
      load: async () =>
        (await call("token_list")).tokens.filter(
          (/** @type {Json} */ token) => Boolean(token.client) === ofClients,
        ),
      empty: advice,
      row: (token) => row(token, list.reload),
    });
    return list;
  };
  const tokens = listOf(false, "There is no token yet. Make one below.");
  const clients = listOf(
    true,
    "No client is connected. Give an MCP client the address that ends in `/_supervisor/mcp`, and it asks for your consent.",
  );
  return page(
    signal,
    "Tokens",
    "",
    section("Tokens", tokens.node),
    section("Connected clients", clients.node),
    section("Make a token", maker(tokens.reload)),
  );
}

/** @param {Json} token @param {() => unknown} reload */
function row({ id, name, scopes, expiresAt, lastUsedAt, client }, reload) {
  const title = visibleName(client?.name ?? name);
  const isOwn = id === state.caller.id;
  const used = lastUsedAt ? el("span", "", "Last used on ", time(lastUsedAt)) : "Never used";
  const dates = el("span", "", used, expiresAt && el("span", "", " · until ", time(expiresAt)));
  const revoke = async () => {
    const text = isOwn
      ? "This signs you out here."
      : "It stops working at once, and so do the links and tokens that were made with it.";
    if (await confirmed(`Revoke ${title}?`, text, "Revoke it"))
      await call("token_revoke", { id }).finally(reload);
  };
  return [
    lines(
      el("span", "", title, " ", isOwn && badge("this browser", "plain")),
      scopes.join(", "),
      dates,
    ),
    button("Revoke", revoke),
  ];
}

/** @param {() => unknown} reload */
function maker(reload) {
  const name = el("input", { required: true, placeholder: "Such as: build-server" });
  const lifetime = select(LIFETIMES, "2592000");
  const boxes = Object.entries(SCOPES)
    .filter(([scope]) => state.caller.scopes.includes(scope))
    .map(([value, title]) =>
      el("input", { type: "checkbox", value, title, defaultChecked: value === "read" }),
    );
  const scopes = el(
    "fieldset",
    "",
    el("legend", "", "Scopes"),
    ...boxes.map((box) => el("label", "check", box, box.value, el("small", "", box.title))),
  );
  const made = el("div", "stack");
  const fields = el("div", "row wrap", labelled("Name", name), labelled("It works for", lifetime));
  const form = el(
    "form",
    "card stack",
    fields,
    scopes,
    el("div", "", el("button", "primary", "Make the token")),
    made,
  );
  form.onsubmit = handler(async () => {
    const chosen = boxes.filter((box) => box.checked).map((box) => box.value);
    const { token, warnings = [] } = await call("token_create", {
      name: name.value,
      scopes: chosen,
      ttlSeconds: Number(lifetime.value),
    });
    form.reset();
    fill(
      made,
      copyField("The new token", token),
      el("small", "", "Copy it now. It is not shown again."),
      ...warnings.map((/** @type {string} */ text) => note("wait", text)),
    );
    made.querySelector("input")?.focus();
    await reload();
  });
  return form;
}
