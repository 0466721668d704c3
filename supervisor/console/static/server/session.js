// Signing in and out. The browser keeps only a token that was made for it, and can be revoked.

import { call, get, Refused, storedToken } from "./requests.js";

/** @param {string} code The one-time code of `supervisor console`. */
export async function signInWithCode(code) {
  const headers = { "content-type": "application/json" };
  const body = JSON.stringify({ code });
  const { token } = await get("/sign-in", { method: "POST", headers, body, token: null });
  storedToken.set(token);
}

/** @param {string} token It buys a code, and is not kept. */
export async function signInWithToken(token) {
  const wrong = new Error("That token is wrong. Check it, and paste it again.");
  if (!/^[ -~]+$/.test(token)) throw wrong;
  try {
    await signInWithCode((await call("console_code", {}, { token })).code);
  } catch (error) {
    throw error instanceof Refused && error.status === 401 ? wrong : error;
  }
}

/** The token is forgotten even if the supervisor cannot be told. */
export async function signOut() {
  const options = { method: "POST", signal: AbortSignal.timeout(5000) };
  await get("/sign-out", options).catch(() => {});
  storedToken.forget();
  sessionStorage.clear();
  location.reload();
}
