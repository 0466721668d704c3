// The consent page. All that a client says of itself is put on the page as text.

/**
 * @typedef {object} Scope
 * @property {string} name
 * @property {string} meaning
 * @property {boolean} asked Whether the client asked for it.
 * @property {boolean} ticked Whether it is ticked at first.
 *
 * @typedef {object} Description
 * @property {{name: string, publisher: string | null}} client
 * @property {{kind: "site" | "loopback" | "app", place: string, uri: string}} redirect
 * @property {Scope[]} scopes
 * @property {Record<string, string[]>} warnings For each choice of scopes, joined with spaces.
 * @property {string} resource
 * @property {string} denyUrl
 * @property {number} days
 */

const TOKEN_KEY = "supervisor.token"; // The console keeps its sign-in under this key.
const UNDECIDED_KEY = "supervisor.undecided"; // Where access would go, until the owner decides.
const CONSENT = `/oauth/consent${location.search}`;
const ARMING_MS = 1200;
const PLACE_NOTES = {
  site: "Whoever runs this site gets the access.",
  loopback:
    "This is a program on the device that you are using. Any program there can claim this address.",
  app: "This is whichever app on your device opens such links.",
};

/** The supervisor's refusal of a call. */
class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @type {Description | undefined} */
let description;
// A pasted token serves this one decision. It is never stored, so it signs the browser in to nothing.
let pasted = "";
let armed = false;
let busy = false;
let armingTimer = 0;

function currentToken() {
  return pasted || localStorage.getItem(TOKEN_KEY);
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/**
 * Calls the supervisor with a GET, or with a POST of `body`, and returns its JSON.
 * @param {string} path
 * @param {string | null} token
 * @param {object} [body]
 */
async function call(path, token, body) {
  const headers = new Headers({ accept: "application/json", "content-type": "application/json" });
  if (token) headers.set("authorization", `Bearer ${token}`);
  const sent = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(path, { ...sent, headers, credentials: "omit" }).catch(() => {
    throw new Error("The supervisor cannot be reached. Try again.");
  });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const said = answer.error_description ?? answer.detail;
  throw new Refusal(
    response.status,
    said ?? `The supervisor answered ${response.status}. Try again.`,
  );
}

/** @param {string} id The one part of the page to show. */
function show(id) {
  for (const part of document.querySelectorAll("main > section, main > form")) {
    part.toggleAttribute("hidden", part.id !== id);
  }
  byId("trouble").textContent = "";
  byId(id).querySelector("h1")?.focus();
  rearm();
}

// Another page can bring this one up under a click or a key press that was meant for itself. So
// the buttons work only once this page has been in front for a moment.
function rearm() {
  armed = false;
  clearTimeout(armingTimer);
  if (!document.hidden) {
    armingTimer = window.setTimeout(() => {
      armed = true;
      updateButtons();
    }, ARMING_MS);
  }
  updateButtons();
}

function updateButtons() {
  for (const button of document.querySelectorAll("button")) {
    button.disabled = !armed || busy || (button.id === "allow" && ticked().length === 0);
  }
}

function ticked() {
  const boxes = [...byId("scopes").querySelectorAll("input")];
  return boxes.filter((box) => box.checked).map((box) => box.value);
}

function showWarnings() {
  const warnings = description?.warnings[ticked().join(" ")] ?? [];
  byId("warnings").replaceChildren(...warnings.map((text) => element("li", "", text)));
}

/** @param {Scope} scope */
function scopeRow({ name, meaning, asked, ticked: checked }) {
  const box = Object.assign(document.createElement("input"), {
    type: "checkbox",
    value: name,
    checked,
  });
  const title = [element("strong", "", name), " "];
  if (asked && !checked) title.push(element("span", "badge", "It asks for this"));
  return element(
    "label",
    "",
    box,
    element("span", "", ...title, element("span", "quiet", meaning)),
  );
}

/** @param {Description} shown */
function showConsent(shown) {
  description = shown;
  const { client, redirect } = shown;
  const texts = {
    name: client.name,
    publisher: client.publisher
      ? `It is described by a document at ${client.publisher}.`
      : "A client chooses its own name. Go by the address below.",
    place: redirect.place,
    "place-note": PLACE_NOTES[redirect.kind],
    redirect: redirect.uri,
    resource: new URL(shown.resource).host,
    days: String(shown.days),
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  for (const row of byId("scopes").querySelectorAll("label")) row.remove();
  byId("scopes").append(...shown.scopes.map(scopeRow));
  showWarnings();
  show("consent");
}

/** @param {string} reason */
function showRefusal(reason) {
  byId("refusal").textContent = reason;
  show("refused");
}

/** @param {boolean} lacksScope */
function showSignIn(lacksScope) {
  const who = pasted ? "That token is" : "This browser is signed in";
  pasted = "";
  byId("sign-in-reason").textContent = lacksScope
    ? `${who} without the scope admin, which connecting a client needs.`
    : "A client asks to use your agent. Only the agent's owner can allow that.";
  show("sign-in");
}

/**
 * Runs one step at a time, and shows what goes wrong with it.
 * @param {() => Promise<void>} step
 */
async function attempt(step) {
  if (busy) return;
  busy = true;
  updateButtons();
  try {
    await step();
  } catch (error) {
    const status = error instanceof Refusal ? error.status : 0;
    const message = error instanceof Error ? error.message : String(error);
    if (status === 401 || status === 403) {
      showSignIn(status === 403);
    } else if (status === 400) {
      showRefusal(message);
    } else {
      byId("trouble").textContent = message;
    }
  } finally {
    busy = false;
    updateButtons();
  }
}

async function load() {
  const token = currentToken();
  if (!token) return showSignIn(false);
  show("waiting");
  /** @type {Description} */
  const asked = await call(CONSENT, token);
  // The page that opened this window can load a second request once the owner has read the first.
  const { place } = asked.redirect;
  const before = sessionStorage.getItem(UNDECIDED_KEY);
  if (before && before !== place) {
    return showRefusal(
      `This window was showing a request for ${before}, and now has one for ${place}. ` +
        "Another page may have swapped them. If you did, open the request in a new window.",
    );
  }
  sessionStorage.setItem(UNDECIDED_KEY, place);
  showConsent(asked);
}

async function signIn() {
  const field = /** @type {HTMLInputElement} */ (byId("secret"));
  await call("/whoami", field.value.trim()).catch((error) => {
    const wrong = error instanceof TypeError || error.status === 401;
    throw new Error(wrong ? "That token is wrong, or it has ended." : error.message);
  });
  [pasted, field.value] = [field.value.trim(), ""];
  await load();
}

/**
 * @param {string} outcome
 * @param {string} url
 */
function leave(outcome, url) {
  byId("outcome").textContent = outcome;
  // A browser may ask before it opens an app, or decline to. The link gives a second chance.
  byId("back").setAttribute("href", url);
  sessionStorage.removeItem(UNDECIDED_KEY);
  pasted = "";
  show("done");
  location.replace(url);
}

async function allow() {
  const { url } = await call(CONSENT, currentToken(), { scopes: ticked() });
  leave("Allowed", url);
}

for (const [id, step] of Object.entries({ "sign-in": signIn, consent: allow })) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    if (armed) void attempt(step);
  });
}
byId("deny").addEventListener("click", () => description && leave("Denied", description.denyUrl));
byId("scopes").addEventListener("change", () => {
  showWarnings();
  updateButtons();
});
document.addEventListener("visibilitychange", rearm);
window.addEventListener("focus", rearm);
window.addEventListener("storage", (event) => {
  // The owner has signed in to the console in another tab.
  if (event.key === TOKEN_KEY && !byId("sign-in").hidden) void attempt(load);
});

if (byId("refusal").textContent) show("refused");
else void attempt(load);
