// Shows the last call as curl or Python, to copy.

import { button, card, choice, fill, h, hint } from "./dom.js";
import { saveFile } from "./files.js";
import { WRITERS } from "./snippets.js";

/** `offer` gives the card a call, or null to hide it. */
export function copyCard(/** @type {Model} */ model) {
  const code = h("pre", {
    class: "scroller",
    tabindex: 0,
    role: "group",
    "aria-label": "The call",
  });
  const files = h("div", { class: "row" });
  const status = h("output", { class: "hint" });
  /** @type {Call | null} */
  let call = null;
  let write = WRITERS.curl;

  /** @param {Call | null} latest */
  function offer(latest) {
    call = latest;
    element.hidden = !call;
    if (!call) return;
    const { text, parts } = write(model, call);
    const read = parts.flatMap(({ body, unsaved }) =>
      body instanceof File ? [{ body, unsaved }] : [],
    );
    fill(code, text);
    fill(status);
    fill(
      files,
      read.map(({ body, unsaved }) => unsaved && button(`Save ${body.name}`, () => saveFile(body))),
      read.length > 0 && hint("Run it in the folder that has the files."),
    );
  }
  async function copy() {
    getSelection()?.selectAllChildren(code);
    // The clipboard API exists only on https and on localhost.
    const copying = navigator.clipboard?.writeText(code.textContent) ?? Promise.reject();
    const isCopied = await copying.then(
      () => true,
      () => document.execCommand("copy"),
    );
    fill(status, isCopied ? "Copied" : "Selected: copy it with the keyboard");
  }
  const languages = choice("Language", Object.keys(WRITERS), (name) => {
    write = WRITERS[/** @type {keyof typeof WRITERS} */ (name)];
    offer(call);
  });
  const controls = h("div", { class: "row" }, languages, button("Copy", copy), status);
  const element = card("The same call", controls, code, files);
  element.classList.add("if-current");
  offer(null);
  return { element, offer };
}
