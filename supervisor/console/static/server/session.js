// Signing in and out. The browser keeps only a token that was made for it, and can be revoked.

import { call, get, Refused, storedToken } from "./requests.js";
import { forgetAll } from "./storage.js";

const BROWSERS = {
  Edge: /Edg/,
  Firefox: /Firefox|FxiOS/,
  Chrome: /Chrome|CriOS/,
  Safari: /Safari/,
};
const SYSTEMS = ["iPhone", "iPad", "Android", "Windows", "Mac", "Linux"];

export function deviceName() {
  const { userAgent } = navigator;
  const browser = Object.entries(BROWSERS).find(([, sign]) => sign.test(userAgent))?.[0];
  const system = SYSTEMS.find((name) => userAgent.includes(name));
  const isApp = matchMedia("(display-mode: standalone)").matches;
  return `${isApp ? "The app" : (browser ?? "A browser")}${system ? ` on ${system}` : ""}`;
}

/** @param {string} code The one-time code of `supervisor console`. */
export async function signInWithCode(code) {
  const headers = { "content-type": "application/json" };
  const body = JSON.stringify({ code, device: deviceName(), replaces: storedToken.get() });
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

/** The token is kept until it has ended, as nothing else in this browser could end it. */
export async function signOut() {
  try {
    await get("/sign-out", { method: "POST", signal: AbortSignal.timeout(5000) });
  } catch (error) {
    if (!(error instanceof Refused && error.status === 401))
      throw new Error(`You are still signed in. ${/** @type {Error} */ (error).message}`);
  }
  storedToken.forget();
  sessionStorage.clear();
  await forgetAll();
  location.reload();
}
