// Shows the last call as curl or Python, to copy.

import { button, card, choice, fill, h, hint } from "./dom.js";
import { WRITERS } from "./snippets.js";

/** Returns the card, and a function that gives it a call, or null to hide it. */
export function copyCard(model) {
  const code = h("pre", {
    class: "scroller",
    tabindex: 0,
    role: "group",
    "aria-label": "The call",
  });
  const files = h("div", { class: "row" });
  const status = h("output", { class: "hint" });
  let [call, language] = [null, "curl"];

  function update() {
    element.hidden = !call;
    if (!call) return;
    const { text, unsaved } = WRITERS[language](model, call);
    fill(code, text);
    fill(status);
    const hasFiles = unsaved.length > 0 || call.inputs.some((input) => input.picture ?? input.npy);
    fill(
      files,
      unsaved.map((file) => button(`Save ${file.name}`, () => save(file))),
      hasFiles && hint("Run it in the folder that has the files."),
    );
  }
  async function copy() {
    getSelection().selectAllChildren(code);
    // The clipboard API exists only on https and on localhost.
    const copying = navigator.clipboard?.writeText(code.textContent) ?? Promise.reject();
    const isCopied = await copying.then(
      () => true,
      () => document.execCommand("copy"),
    );
    fill(status, isCopied ? "Copied" : "Selected: copy it with the keyboard");
  }
  const languages = choice("Language", Object.keys(WRITERS), (name) => {
    language = name;
    update();
  });
  const element = card(
    "The same call",
    h("div", { class: "row" }, languages, button("Copy", copy), status),
    code,
    files,
  );
  update();
  function show(latest) {
    call = latest;
    update();
  }
  return [element, show];
}

function save(file) {
  const link = h("a", { href: URL.createObjectURL(file), download: file.name });
  link.click();
  URL.revokeObjectURL(link.href);
}
