// Files in and out: a button that opens the chooser, dropping, and saving.

import { button, h } from "./dom.js";

/** @type {(text: string, accept: string, onfile: (file: File) => void, attributes?: object) => Content} */
export function fileButton(text, accept, onfile, attributes) {
  const input = h("input", { type: "file", accept, hidden: true });
  input.addEventListener("change", () => {
    if (input.files?.length) onfile(input.files[0]);
    // The same file can then be chosen again.
    input.value = "";
  });
  return [button(text, () => input.click(), attributes), input];
}

/**
 * A drop counts as input, as a choice of a file does.
 * @type {(element: HTMLElement, onfile: (file: File) => void) => HTMLElement}
 */
export function acceptDrops(element, onfile) {
  element.addEventListener("dragover", () => element.classList.add("dropping"));
  element.addEventListener("dragleave", () => element.classList.remove("dropping"));
  element.addEventListener("drop", ({ dataTransfer }) => {
    element.classList.remove("dropping");
    if (!dataTransfer?.files.length) return;
    element.dispatchEvent(new Event("input", { bubbles: true }));
    onfile(dataTransfer.files[0]);
  });
  return element;
}

/** @param {File} file */
export function saveFile(file) {
  const link = h("a", { href: URL.createObjectURL(file), download: file.name });
  link.click();
  URL.revokeObjectURL(link.href);
}
