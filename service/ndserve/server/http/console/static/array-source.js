// Takes each of a model's inputs as numbers, or a table of named columns.

import { JSON_TYPE } from "./calls.js";
import { dataField } from "./data-field.js";
import { fetchSample, runForm } from "./run-form.js";

/** @type {Source} */
export function arraySource(model, submit) {
  const fields = model.inputs.map((spec) => dataField(model, spec));

  async function fillSample() {
    /** @type {Map<string | undefined, NDArray>} */
    const arrays = new Map(Object.entries(await fetchSample(model)));
    for (const [index, { name, put }] of fields.entries()) {
      const array = arrays.get(name);
      // A large sample comes in base64, and is no use as text.
      if (typeof array?.data === "string") {
        put(
          new File([JSON.stringify(array)], `sample-${index + 1}.json`, { type: JSON_TYPE }),
          true,
        );
      } else put(array ? JSON.stringify(array.data).replaceAll(",", ", ") : "");
    }
  }
  const read = () => ({ parts: fields.flatMap((one) => one.read()) });
  const elements = fields.map(({ element }) => element);
  // The sample of a model of text is texts.
  return runForm(submit, read, model.text ? null : fillSample, elements);
}

/** @type {Source} */
export function tableSource(model, submit) {
  const { element, read } = dataField(model, null);
  return runForm(submit, () => ({ parts: read() }), null, element);
}
