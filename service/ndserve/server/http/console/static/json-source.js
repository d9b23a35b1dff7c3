// Takes a call's inputs as JSON, for a model of named columns or of strings.

import { json, modelUrl } from "./api.js";
import { button, h } from "./dom.js";

export function jsonSource(model, submit) {
  const placeholder = model.table ? '[{"a column": "its value"}]' : '[["a text", "another"]]';
  const box = h("textarea", { id: "json", rows: 8, spellcheck: "false", placeholder });

  function given() {
    try {
      JSON.parse(box.value);
    } catch (error) {
      throw new Error(`This is not JSON: ${error.message}`);
    }
    // It goes as it was written, since a browser would round a large integer.
    return [{ written: box.value.trim() }];
  }
  async function sampled() {
    const record = model.table?.example;
    const inputs = record ? [record] : (await json(modelUrl(model, "sample"))).inputs;
    box.value = JSON.stringify(inputs, null, 1);
    return given();
  }
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(given);
  return h(
    "div",
    { class: "stack", onkeydown },
    h(
      "div",
      { class: "array-field" },
      h("label", { for: box.id }, h("strong", {}, model.table ? "Records" : "Inputs"), ", as JSON"),
      box,
    ),
    h(
      "div",
      { class: "row" },
      button("Run", () => submit(given), { class: "primary" }),
      button("Run a sample", () => submit(sampled)),
    ),
  );
}
