// Tokens and connected clients: listing, making and revoking them.

import { lifetimes } from "../preview/sharing.js";
import { call } from "../server/requests.js";
import { state } from "../server/state.js";
import { visibleName } from "../text/visible.js";
import { button, confirmed, copyField, dialog, handler, labelled } from "../ui/controls.js";
import { el } from "../ui/dom.js";
import { time } from "../ui/format.js";
import { badge, empty, note, sentence } from "../ui/notes.js";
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
  const clients = listOf(true, "No client is connected.");
  return page(
    signal,
    "Tokens",
    "",
    section("Tokens", tokens.node),
    section(
      "Connected clients",
      clients.node,
      labelled(
        "Give an MCP client this address, and it asks for your consent",
        copyField("The address for an MCP client", state.overview.mcpUrl),
      ),
    ),
    section("Make a token", maker(tokens.reload)),
  );
}

/** @param {Json} token @param {() => unknown} reload */
function row(token, reload) {
  const { id, scopes, expiresAt, lastUsedAt } = token;
  const title = nameOf(token);
  const isOwn = id === state.caller.id;
  const used = lastUsedAt ? el("span", "", "Last used on ", time(lastUsedAt)) : "Never used";
  const dates = el("span", "", used, expiresAt && el("span", "", " · until ", time(expiresAt)));
  const revoke = async () => {
    const { tokens } = await call("token_list", { endingWith: id });
    const others = tokens.filter((/** @type {Json} */ each) => each.id !== id).map(nameOf);
    const text = isOwn ? "This signs you out here." : "It stops working at once, with its links.";
    const list =
      others.length > 0 &&
      el("ul", "", ...others.map((/** @type {string} */ name) => el("li", "", name)));
    if (
      await confirmed(
        `Revoke ${title}?`,
        list ? `${text} These end with it:` : text,
        "Revoke it",
        list,
      )
    )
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

/** @param {Json} token */
function nameOf({ name, client, device }) {
  return visibleName(client?.name ?? (device ? `${name}, ${device}` : name));
}

/** @param {() => unknown} reload */
function maker(reload) {
  const name = el("input", { required: true, placeholder: "Such as: build-server" });
  const lifetime = lifetimes("2592000");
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
  const fields = el("div", "row wrap", labelled("Name", name), labelled("It works for", lifetime));
  const form = el(
    "form",
    "card stack",
    fields,
    scopes,
    el("div", "", el("button", "primary", "Make the token")),
    el(
      "small",
      "",
      sentence("For one that lasts longer than this sign-in, run `supervisor token create`."),
    ),
  );
  form.onsubmit = handler(async () => {
    const chosen = boxes.filter((box) => box.checked).map((box) => box.value);
    if (!chosen.length) throw new Error("Tick at least one scope, or the token could do nothing.");
    const { token, warnings = [] } = await call("token_create", {
      name: name.value,
      scopes: chosen,
      ttlSeconds: Number(lifetime.value),
    });
    form.reset();
    dialog(
      "Your new token",
      copyField("The new token", token),
      el("small", "", "Copy it now. It is not shown again."),
      ...warnings.map((/** @type {string} */ text) => note("wait", text)),
    );
    await reload();
  });
  return form;
}
