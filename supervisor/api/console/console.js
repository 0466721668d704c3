// Whatever an agent or a server said reaches the page as a text node, through `el`, or not at all.

const QUICK_MS = 1500;
const SLOW_MS = 15000;
const MOST_SHOWN = 200000;
const TONES = {
  good: ["ready", "completed", "ok", "found", "approved", "accepted", "reachable", "available"],
  wait: ["unloaded", "loading", "restarting", "draining", "pending", "cancelled", "nothing", "sent",
    "approval_required", "added", "changed", "removed"],
};

const $ = (selector) => document.querySelector(selector);
const started = []; // from this page, for an agent that lists none
const outputs = new Map(); // of the interactions being followed
let hasLinks = false;
let agentPid; // a new launch may number its interactions from 0 again

// Drawing

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

const row = (...children) => el("div", { className: "row" }, ...children);
const grow = (...children) => el("span", { className: "grow" }, ...children);
const quiet = (text) => text && el("p", { className: "quiet" }, text);
const trouble = (text) => text && el("p", { className: "trouble" }, text);
const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "bad";
const badge = (word) => el("span", { className: `badge ${tone(word)}` }, String(word));
const button = (label, action, className = "") => el("button", { className, onclick: act(action) }, label);

/** With what would be invisible spelled out: the operator must see all that they approve. */
function spelled(text) {
  const hidden = /(?!\n)[\p{C}\p{Default_Ignorable_Code_Point}\u2028\u2029]/gu;
  return text.replace(hidden, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
}

const asJson = (value) => spelled(JSON.stringify(value, null, 2));

/** Keeps the entries that have not changed, and with them the focus and the selection. */
function fill(section, items, draw) {
  const list = $(`#${section} ul`);
  const focused = list.contains(document.activeElement);
  const old = new Map([...list.children].map((node) => [node.shows, node]));
  const nodes = items.map((item) => {
    const shows = JSON.stringify(item);
    const node = old.get(shows) ?? el("li", { shows }, ...draw(item));
    old.delete(shows);
    return node;
  });
  for (const node of [...list.children]) if (!nodes.includes(node)) node.remove();
  nodes.forEach((node, at) => list.children[at] === node || list.insertBefore(node, list.children[at]));
  if (list.parentNode.matches(".urgent")) list.parentNode.hidden = !items.length;
  if (focused && !list.contains(document.activeElement)) $("#input").focus({ preventScroll: true });
}

function setText(node, text) {
  if (node.textContent === text) return;
  const atEnd = node.scrollTop + node.clientHeight >= node.scrollHeight - 4;
  node.textContent = text;
  if (atEnd) node.scrollTop = node.scrollHeight;
}

function difference(before, after) {
  const [a, b] = [before, after].map((value) => (value ? asJson(value).split("\n") : []));
  const lines = [];
  const add = (tag, mark, texts) => texts.forEach((text) => lines.push(el(tag, {}, `${mark} ${text}\n`)));
  let next = 0;
  for (const line of a) {
    const at = b.slice(next, next + 20).indexOf(line);
    if (at < 0) {
      add("del", "-", [line]);
    } else {
      add("ins", "+", b.slice(next, next + at));
      add("span", " ", [line]);
      next += at + 1;
    }
  }
  add("ins", "+", b.slice(next));
  const near = (at) => lines.slice(Math.max(at - 3, 0), at + 4).some((line) => !line.matches("span"));
  return el("pre", {}, ...lines.map((line, at) => (near(at) ? line : (!at || near(at - 1)) && "  …\n")));
}

// Talking to the supervisor

async function request(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(`/_supervisor${path}`, { ...options, headers, credentials: "omit" });
  if (response.status === 401) askForToken(token ? "That token is wrong." : "");
  if (!response.ok) throw new Error((await response.json()).detail ?? response.statusText);
  return response;
}

const get = async (path) => (await request(path)).json();
const post = (message, headers) =>
  request("/mcp", { method: "POST", headers, body: JSON.stringify({ jsonrpc: "2.0", ...message }) });

async function* messagesOf(response) {
  if (response.headers.get("content-type") !== "text/event-stream") return yield await response.json();
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield* lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
  }
}

async function call(name, args = {}, onProgress) {
  const params = { name, arguments: args, ...(onProgress && { _meta: { progressToken: 1 } }) };
  const accept = onProgress ? "application/json, text/event-stream" : "application/json";
  const response = await post({ id: 1, method: "tools/call", params }, { accept });
  for await (const { id, method, params, error, result } of messagesOf(response)) {
    if (method === "notifications/progress") onProgress(params.message ?? "");
    else if (method && id) post({ id, error: { code: -32601, message: `The console has no ${method}.` } });
    else if (error) throw new Error(error.message);
    else if (result) {
      const text = result.content.map((block) => block.text ?? "").join("\n");
      if (result.isError) throw new Error(text);
      return result.structuredContent ?? JSON.parse(text);
    }
  }
  throw new Error("The connection ended without an answer.");
}

/** An event handler that runs once at a time, reports a failure, and shows the effect at once. */
function act(action) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    setText($("#notice"), "");
    try {
      await action(event.currentTarget);
    } catch (error) {
      setText($("#notice"), error instanceof TypeError ? "Cannot reach the supervisor." : error.message);
    }
    busy = false;
    await update(quickly);
  };
}

function askForToken(why) {
  sessionStorage.removeItem("token");
  $("main").hidden = $("#forget").hidden = true;
  $("#login").hidden = false;
  if (why) setText($("#notice"), why);
  $("#token").focus();
}

// The sections

function drawAgent({ agent, log }) {
  if (agent.pid && agent.pid !== agentPid) {
    agentPid = agent.pid;
    outputs.clear();
    started.length = 0;
  }
  showState(agent.state);
  setText($("#about"), `${agent.kind} agent · pid ${agent.pid ?? "none"} · ${agent.restarts} restarts`);
  $("#load").hidden = agent.state !== "unloaded";
  fill("agent", [agent.error, ...agent.warnings].filter(Boolean), (text) => [trouble(text)]);
  setText($("#log"), log.join("\n"));
}

function showState(word) {
  $("#state").className = `badge ${tone(word)}`;
  setText($("#state"), word);
}

function drawInteraction({ interactionId, state, input, followed }) {
  return [
    row(
      el("code", {}, `#${interactionId}`),
      grow(String(input ?? "")),
      badge(state),
      !followed && button(state === "pending" ? "Follow" : "Show", () => void follow(interactionId)),
      state === "pending" && button("Cancel", () => call("interaction_cancel", { interactionId })),
    ),
    outputs.get(interactionId),
  ];
}

/** Resolves to how the interaction ended. */
async function follow(interactionId) {
  const output = el("pre", { className: "scroll", tabIndex: 0 });
  output.dataset.empty = "No output.";
  outputs.set(interactionId, output);
  const add = (text) => setText(output, (output.textContent + text).slice(-MOST_SHOWN));
  try {
    const { value } = await call("interaction_await", { interactionId }, add);
    setText(output, typeof value === "string" ? value.slice(-MOST_SHOWN) : asJson(value ?? null));
    return "completed";
  } catch (error) {
    output.append(trouble(error.message));
    return "ended";
  }
}

async function start() {
  const input = $("#input").value;
  const { interactionId } = await call("interaction_start", { input });
  const entry = { interactionId, input, state: "pending" };
  $("#input").value = "";
  started.unshift(entry);
  follow(interactionId).then((state) => (entry.state = state));
}

// On a host that names a port, "/" is the console's own origin, and each view has another.
function localAddress(port, isDefault) {
  if (/^\d+\.agent\.localhost$/.test(location.hostname)) {
    return `//${location.host.replace(/^\d+/, Number(port))}/`;
  }
  return isDefault ? "/" : `//localhost:${port}/`;
}

function drawView({ name, port, isDefault }) {
  const link = (more) => call("view_link", { ...(!isDefault && { port }), ...more });
  // Never the agent's own `url`, which could be a script.
  const open = async () => {
    const url = hasLinks ? (await link({ ttlSeconds: 3600 })).url : localAddress(port, isDefault);
    window.open(url, "_blank", "noopener");
  };
  const share = async (pressed) => {
    const { id, url, expiresAt } = await link();
    const field = el("input", { className: "grow", value: url, readOnly: true, ariaLabel: "Share link" });
    const revoke = () => call("view_link_revoke", { id }).then(() => shown.remove());
    const until = quiet(`Works until ${new Date(expiresAt).toLocaleString()}.`);
    const shown = el("div", {}, until, row(field, button("Revoke", revoke)));
    pressed.closest("li").append(shown);
    field.focus();
    field.select();
  };
  const where = el("span", { className: "quiet" }, ` port ${port}${isDefault ? ", default" : ""}`);
  return [row(grow(String(name ?? ""), where), button("Open", open), hasLinks && button("Share", share))];
}

function drawApproval({ id, capability, reason, arguments: args }) {
  return [
    row(
      grow(el("code", {}, capability)),
      button("Approve", () => call("approval_grant", { id }), "primary"),
      button("Deny", () => call("approval_deny", { id })),
    ),
    quiet(reason && `The agent says: ${reason}`),
    el("pre", {}, spelled(args)),
  ];
}

function drawChange({ id, change, flag, fingerprint, old, new: now }) {
  const accept = () => call("gateway_accept", { id, fingerprint }).then(() => update(drawTools));
  return [
    row(grow(el("code", {}, id)), badge(change), button("Accept", accept)),
    trouble(flag && `Careful: ${flag}`),
    difference(old, now),
  ];
}

function drawEvent({ traceId, time, stage, capability, outcome, ...detail }) {
  const only = () => void ($("#filters").traceId.value = traceId);
  const facts = Object.entries(detail).map(([key, value]) => `${key}: ${[value].flat().join(", ")}`);
  return [
    row(button(traceId.slice(0, 8), only, "plain"), grow(`${stage} `, el("code", {}, capability)), badge(outcome)),
    quiet([new Date(time).toLocaleTimeString(), ...facts].join(" · ")),
  ];
}

async function drawTools() {
  const [{ changes }, { servers }] = await Promise.all([call("gateway_diff"), get("/capabilities")]);
  fill("changes", changes, drawChange);
  fill("servers", servers, ({ name, available, tools, problems }) => [
    row(grow(name, quiet(`Tools on offer: ${tools.length}`)), badge(available ? "available" : "down")),
    ...problems.map(trouble),
  ]);
}

async function drawProviders() {
  fill("providers", (await get("/providers")).providers, ({ name, kind, url, reason }) => [
    row(grow(name, quiet(`${kind} at ${url}`)), badge(reason ?? "reachable")),
  ]);
  const { models } = await get("/models");
  setText($("#models"), models.length ? `Models: ${models.join(", ")}` : "");
}

// Staying up to date

async function quickly() {
  const overview = await get("/overview");
  $("main").hidden = !($("#login").hidden = true);
  $("#forget").hidden = !(hasLinks = overview.links);
  drawAgent(overview);
  const interactions = overview.interactions ?? started;
  fill("interactions", interactions.map((i) => ({ ...i, followed: outputs.has(i.interactionId) })), drawInteraction);
  fill("views", overview.views.map((view, at) => ({ ...view, isDefault: at === 0 })), drawView);
  fill("approvals", overview.approvals, drawApproval);
  const filters = [...new FormData($("#filters"))].filter(([, value]) => value.trim());
  const query = new URLSearchParams(filters.map(([name, value]) => [name, value.trim()]));
  fill("trace", (await get(`/trace?${query}`)).events.reverse(), drawEvent);
}

const slowly = () => Promise.all([drawTools(), drawProviders()]);

async function update(draw) {
  if (!$("#login").hidden) return;
  try {
    await draw();
  } catch (error) {
    if (error instanceof TypeError) showState("unreachable");
    else if ($("#login").hidden) setText($("#notice"), error.message);
  }
}

async function repeat(draw, pause) {
  if (!document.hidden) await update(draw); // a tab in the background keeps no Machine awake
  setTimeout(repeat, pause, draw, pause);
}

$("#start").onsubmit = act(start);
$("#input").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("#start").requestSubmit();
};
$("#filters").oninput = $("#filters").onsubmit = act(() => {});
$("#load").onclick = act(() => call("load"));
$("#forget").onclick = () => {
  sessionStorage.clear();
  location.reload();
};
$("#login").onsubmit = act(async () => {
  const token = $("#token").value.trim();
  if (!/^[ -~]+$/.test(token)) throw new Error("That token is wrong.");
  sessionStorage.setItem("token", token);
  $("#token").value = "";
  await quickly().catch(() => {});
  $("#input").focus();
  update(slowly);
});
repeat(quickly, QUICK_MS);
repeat(slowly, SLOW_MS);
