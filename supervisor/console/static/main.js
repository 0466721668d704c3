// Where the console starts: signing in, reading the first state, and showing the frame.

import { startOutbox } from "./prompts/outbox.js";
import { startReasons } from "./questions/reason.js";
import { Refused, storedToken } from "./server/requests.js";
import { signInWithCode, signOut } from "./server/session.js";
import { startSync } from "./server/sync.js";
import { showFrame } from "./shell/frame.js";
import { signIn } from "./shell/sign_in.js";
import { button } from "./ui/controls.js";
import { el, fill } from "./ui/dom.js";
import { empty } from "./ui/notes.js";
import { messageOf } from "./ui/toast.js";

const RETRY_MS = 2000;
const root = /** @type {HTMLElement} */ (document.getElementById("app"));

/** Uses the one-time code in the fragment, if there is one. Returns why that failed. */
async function useCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code === null) return "";
  history.replaceState(null, "", location.pathname);
  return signInWithCode(code).then(() => "", messageOf);
}

async function start() {
  let why = await useCode();
  for (;;) {
    try {
      return await startSync();
    } catch (error) {
      if (error instanceof Refused && error.status === 401) {
        if (storedToken.get()) why ||= "Your sign-in has expired, or was revoked.";
        storedToken.forget();
        await signIn(root, why);
        why = "";
      } else {
        await showFailure(error);
      }
    }
  }
}

/** Resolves when it is worth trying again. @param {unknown} error */
function showFailure(error) {
  const isRefusal = error instanceof Refused && error.status === 403;
  const action = isRefusal
    ? storedToken.get() && button("Sign out", signOut)
    : el("small", "", "This page tries again by itself.");
  fill(
    root,
    el("main", "gate", empty("warning", "The console cannot open", messageOf(error), action)),
  );
  return new Promise((resolve) => isRefusal || setTimeout(resolve, RETRY_MS));
}

// A new code, or a sign-in or sign-out in another tab, means another caller.
addEventListener("hashchange", () => location.hash.startsWith("#code=") && location.reload());
addEventListener("storage", ({ key }) => key === storedToken.key && location.reload());
await start();
startReasons();
showFrame(root);
startOutbox();
navigator.serviceWorker?.addEventListener("message", ({ data }) => {
  location.hash = data.place; // A notification was tapped.
});
navigator.serviceWorker?.startMessages();
