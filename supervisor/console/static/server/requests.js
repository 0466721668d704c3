// Requests to the supervisor: its routes, and its tools over MCP.

const TOKEN_KEY = "supervisor.token";
const READ_MS = 60_000;

/** No answer came from the supervisor, though one may have come from an edge in front of it. */
export class Unreachable extends Error {
  constructor() {
    super("The supervisor cannot be reached. Check that it is running, and your connection.");
  }
}

/** The supervisor answered with an error. */
export class Refused extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export function mayPass(error) {
  return error instanceof Unreachable || (error instanceof Refused && error.status === 503);
}

export const storedToken = {
  key: TOKEN_KEY,
  get: () => localStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ token) => localStorage.setItem(TOKEN_KEY, token),
  forget: () => localStorage.removeItem(TOKEN_KEY),
};

/** @typedef {RequestInit & {token?: string | null}} Options */

/** @param {string} path @param {Options} options */
export async function request(path, { token = storedToken.get(), ...options } = {}) {
  const headers = new Headers(options.headers);
  if (token) headers.set("authorization", `Bearer ${token}`);
  const url = `/_supervisor${path}`;
  const response = await reaching(fetch(url, { ...options, headers, credentials: "omit" }));
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  const message = problem?.detail ?? problem?.error?.message;
  if (!message && response.status >= 500) throw new Unreachable();
  throw new Refused(message ?? `The answer was HTTP ${response.status}.`, response.status);
}

/** @param {string} path @param {Options} options @returns {Promise<Json>} */
export async function get(path, options = {}) {
  const response = await request(path, { signal: AbortSignal.timeout(READ_MS), ...options });
  return reaching(response.json());
}

/**
 * Calls a tool, and returns its structured result.
 * @param {string} tool
 * @param {object} args
 * @param {Options & {onProgress?: (text: string) => void}} options
 * @returns {Promise<Json>}
 */
export async function call(tool, args = {}, { onProgress, ...options } = {}) {
  const params = {
    name: tool,
    arguments: args,
    ...(onProgress && { _meta: { progressToken: 1 } }),
  };
  const accept = onProgress ? "application/json, text/event-stream" : "application/json";
  const response = await post({ id: 1, method: "tools/call", params }, accept, options);
  const streams = response.headers.get("content-type")?.startsWith("text/event-stream");
  for await (const batch of streams ? batchesOf(response) : [[await reaching(response.json())]]) {
    for (const message of batch) {
      if (message.result) return resultOf(message.result);
      if (message.error) throw new Refused(message.error.message, response.status);
      if (message.method === "notifications/progress") onProgress?.(message.params.message ?? "");
      else if ("id" in message) await decline(message, options);
    }
  }
  throw new Unreachable();
}

/** The JSON messages of server-sent events, as they arrive. A heartbeat gives an empty batch.
 * @param {Response} response @returns {AsyncGenerator<Json[]>} */
export async function* batchesOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (reader) {
    const { done, value } = await reaching(reader.read());
    if (done) return;
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    yield lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice(5)));
  }
}

/** Whatever breaks an exchange off counts as the supervisor being out of reach.
 * @template Value @param {Promise<Value>} exchange */
export async function reaching(exchange) {
  try {
    return await exchange;
  } catch {
    throw new Unreachable();
  }
}

/** @param {object} message @param {string} accept @param {Options} options */
function post(message, accept, options) {
  const headers = { accept, "content-type": "application/json" };
  const body = JSON.stringify({ jsonrpc: "2.0", ...message });
  return request("/mcp", { ...options, method: "POST", headers, body });
}

/** An MCP agent may ask its client for something, and would wait for the answer.
 * @param {Json} asked @param {Options} options */
function decline({ id, method }, options) {
  const error = { code: -32601, message: `The console has no ${method}.` };
  return post({ id, error }, "application/json", options);
}

/** @param {Json} result */
function resultOf({ content = [], isError, structuredContent }) {
  if (structuredContent && !isError) return structuredContent;
  const text = content.map((/** @type {Json} */ block) => block.text ?? "").join("\n");
  if (isError) throw new Refused(text, 200);
  try {
    return JSON.parse(text);
  } catch {
    return { value: text };
  }
}
