// Takes a call's inputs as JSON, for a model of named columns or of strings.

import { JSON_TYPE } from "./calls.js";
import { h } from "./dom.js";
import { keepValue } from "./drafts.js";
import { fetchSample, labelAbove, runForm, textBox } from "./run-form.js";

/** @type {Source} */
export function jsonSource(model, submit) {
  const placeholder = model.table ? '[{"a column": "its value"}]' : '[["a text", "another"]]';
  const box = keepValue(model, "json", textBox({ rows: 8, placeholder }));

  function read() {
    try {
      JSON.parse(box.value);
    } catch (error) {
      throw new Error(`This is not JSON: ${/** @type {Error} */ (error).message}`);
    }
    // It goes as it was written, since a browser would round a large integer.
    return { parts: [{ body: box.value.trim(), type: JSON_TYPE }] };
  }
  async function fillSample() {
    const record = model.table?.example;
    box.value = JSON.stringify(record ? [record] : await fetchSample(model), null, 1);
  }
  const title = [h("strong", {}, model.table ? "Records" : "Inputs"), ", as JSON"];
  return runForm(submit, read, fillSample, labelAbove(title, box));
}
