// The two ways to give a file: a button that opens the chooser, and dropping it.

import { button, h } from "./dom.js";

export function fileButton(text, accept, onfile, attributes) {
  const input = h("input", { type: "file", accept, hidden: true });
  input.addEventListener("change", () => {
    if (input.files.length) onfile(input.files[0]);
    // So that the same file can be chosen again.
    input.value = "";
  });
  return [button(text, () => input.click(), attributes), input];
}

export function acceptingDrops(element, onfile) {
  element.addEventListener("dragover", () => element.classList.add("dropping"));
  element.addEventListener("dragleave", () => element.classList.remove("dropping"));
  element.addEventListener("drop", ({ dataTransfer }) => {
    element.classList.remove("dropping");
    if (dataTransfer.files.length) onfile(dataTransfer.files[0]);
  });
  return element;
}
