// Takes one row of a model of named columns, in a form with a field for each.

import { JSON_TYPE } from "./calls.js";
import { h } from "./dom.js";
import { keepValue } from "./drafts.js";
import { runForm } from "./run-form.js";

const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;

/** @type {Source} */
export function recordSource(model, submit) {
  const columns = model.table?.columns ?? [];
  const controls = columns.map((column, index) => {
    const placeholder = column.takes_gaps ? "May be empty" : "";
    const attributes = { dir: "auto", list: `categories-${index}`, placeholder };
    return keepValue(model, `column ${column.name}`, h("input", attributes));
  });
  const fields = columns.map(({ name, categories }, index) => {
    const options = categories?.map((value) => h("option", { value }));
    return [
      h("label", {}, h("span", {}, name), controls[index]),
      options && h("datalist", { id: `categories-${index}` }, options),
    ];
  });

  function read() {
    const cells = columns.map(
      (column, index) =>
        `${JSON.stringify(column.name)}: ${writeCell(column, controls[index].value)}`,
    );
    return { parts: [{ body: `[{${cells.join(", ")}}]`, type: JSON_TYPE }] };
  }
  function fillSample() {
    for (const [index, { name }] of columns.entries()) {
      controls[index].value = String(model.table?.example?.[name] ?? "");
    }
  }
  const form = h("div", { class: "record" }, fields);
  return runForm(submit, read, model.table?.example ? fillSample : null, form);
}

/**
 * Whatever is not plainly a number goes as text, which the server reads or refuses by name.
 * @type {(column: Column, text: string) => string}
 */
function writeCell({ dtype, takes_gaps, categories }, text) {
  if (dtype !== "str") {
    return JSON_NUMBER.test(text.trim()) ? text.trim() : JSON.stringify(text.trim() || null);
  }
  // An empty field is a gap, as in a CSV, unless the column holds free text or has that category.
  const mayBeEmpty = categories ? categories.includes("") : !takes_gaps;
  return JSON.stringify(text || (mayBeEmpty ? "" : null));
}
