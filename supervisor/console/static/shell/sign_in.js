// The form that a browser with no token gets.

import { signInWithToken } from "../server/session.js";
import { labelled } from "../ui/controls.js";
import { el, fill } from "../ui/dom.js";
import { note, sentence } from "../ui/notes.js";
import { messageOf } from "../ui/toast.js";

/** Resolves when the user has signed in.
 * @param {HTMLElement} root @param {string} why What went wrong before, if anything.
 * @returns {Promise<void>} */
export function signIn(root, why) {
  const token = el("input", {
    type: "password",
    autocomplete: "off",
    placeholder: "SUPERVISOR_TOKEN",
    required: true,
  });
  const trouble = el("div", { role: "alert" }, why && note("bad", why));
  const form = el(
    "form",
    "card stack",
    el("img", { src: "/_supervisor/console/icon.svg", alt: "" }),
    el("h1", "", "Sign in"),
    el(
      "p",
      "quiet",
      sentence(
        "Run `supervisor console` to open this page signed in. It can also show a QR code for your phone.",
      ),
    ),
    labelled(
      "Or paste a token",
      token,
      "It is exchanged for a token of this browser's own, and is not kept.",
    ),
    trouble,
    el("button", "primary", "Sign in"),
  );
  fill(root, el("main", "gate", form));
  token.focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      const typed = token.value.trim();
      token.value = "";
      fill(trouble);
      signInWithToken(typed).then(resolve, (error) => {
        fill(trouble, note("bad", messageOf(error)));
        token.focus();
      });
    };
  });
}
