// The form that a browser with no token gets.

import { signInWithCode, signInWithToken } from "../server/session.js";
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
  });
  const code = el("input", {
    className: "mono",
    autocomplete: "one-time-code",
    autocapitalize: "characters",
    spellcheck: false,
    placeholder: "XXXX-XXXX-XXXX",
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
    labelled("Or type its code", code, "A console that is signed in makes one under Devices."),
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
      const field = token.value.trim() ? token : code;
      const typed = field.value.trim();
      if (!typed) return code.focus();
      token.value = "";
      fill(trouble);
      (field === token ? signInWithToken : signInWithCode)(typed).then(resolve, (error) => {
        fill(trouble, note("bad", messageOf(error)));
        field.focus();
      });
    };
  });
}
