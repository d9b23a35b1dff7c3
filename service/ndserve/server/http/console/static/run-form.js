// What every source of typed input has: its Run button, and a sample.

import { json, modelUrl } from "./api.js";
import { button, h } from "./dom.js";

/**
 * `fillSample` puts a sample into the controls.
 * @param {Submit} submit
 * @param {() => Given | Promise<Given>} read
 * @param {(() => unknown) | null} fillSample
 * @param {Content[]} controls
 */
export function runForm(submit, read, fillSample, ...controls) {
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    submit(read);
  }
  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onsubmit(event);
  }
  async function readSample() {
    await fillSample?.();
    return read();
  }
  const actions = [
    h("button", { class: "primary" }, "Run"),
    fillSample && button("Run a sample", () => submit(readSample)),
  ];
  const attributes = { class: "stack", onsubmit, onkeydown };
  return h("form", attributes, controls, h("div", { class: "row" }, actions));
}

/** @type {(title: Content, control: HTMLElement) => HTMLElement} */
export function labelAbove(title, control) {
  return h("label", { class: "above" }, h("span", {}, title), control);
}

/** @type {(attributes: object) => HTMLTextAreaElement} */
export function textBox(attributes) {
  return h("textarea", { spellcheck: "false", ...attributes });
}

/** @type {(model: Model) => Promise<any>} */
export async function fetchSample(model) {
  return (await json(modelUrl(model, "sample"))).inputs;
}
