// Takes each of a model's inputs as pasted numbers or as a .npy file.

import { json, modelUrl } from "./api.js";
import { fittedShape } from "./arrays.js";
import { button, fill, h } from "./dom.js";
import { acceptingDrops, fileButton } from "./files.js";
import { shape } from "./format.js";
import { writeNpy } from "./npy.js";
import { isTable, parseNumbers } from "./numbers.js";

export function arraySource(model, submit) {
  const fields = model.inputs.map((spec, index) => inputField(model, spec, index));
  const given = () => fields.map((one) => one.read()).filter(Boolean);
  async function sampled() {
    const { inputs } = await json(modelUrl(model, "sample"));
    fields.forEach((one, index) => one.put(inputs[model.inputs[index].name]));
    return given();
  }
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(given);
  const run = button("Run", () => submit(given), { class: "primary" });
  const actions = h(
    "div",
    { class: "row" },
    run,
    // The sample of a model of text is texts, and that of a table is a record.
    !model.text && !model.table && button("Run a sample", () => submit(sampled)),
  );
  return h(
    "div",
    { class: "stack", onkeydown },
    fields.map((one) => one.element),
    actions,
  );
}

function inputField(model, spec, index) {
  const { name } = spec;
  const placeholder = spec.optional ? "Optional" : "Cells from a spreadsheet, or [[1, 2], [3, 4]]";
  const text = h("textarea", {
    id: `input-${index}`,
    rows: spec.optional ? 1 : 4,
    spellcheck: "false",
    placeholder,
  });
  const status = h("output", { class: "hint" });
  let file = null;

  function use(chosen, content = "") {
    file = chosen;
    text.value = content;
    fill(status, file?.npy.name);
  }
  function put(sample) {
    // A large sample comes in base64, and is no use as text.
    if (typeof sample?.data === "string")
      use({ npy: writeNpy(sample, `sample-${index + 1}.npy`), unsaved: true });
    else use(null, sample ? JSON.stringify(sample.data).replaceAll(",", ", ") : "");
  }
  function read() {
    if (file) return { name, ...file };
    if (spec.optional && !text.value.trim()) return null;
    try {
      const array = pastedArray(text.value, model, spec);
      fill(status, `Read as ${shape(array.shape)}`, array.note && `, ${array.note}`);
      return { name, array };
    } catch (error) {
      throw new Error(`${name}: ${error.message}`);
    }
  }
  text.addEventListener("input", () => {
    file = null;
    fill(status);
  });
  const take = (npy) => use({ npy });
  const element = h(
    "div",
    { class: "array-field" },
    h(
      "label",
      { for: text.id },
      h("strong", {}, name),
      " ",
      h("span", { class: "hint" }, `${spec.dtype}, ${shape(spec.shape)}`),
    ),
    text,
    h(
      "div",
      { class: "row" },
      fileButton("Choose a .npy", ".npy", take, { "aria-label": `Choose a .npy for ${name}` }),
      status,
    ),
  );
  return { element: acceptingDrops(element, take), read, put };
}

function pastedArray(text, model, spec) {
  if ((model.transform || model.table?.features) && isTable(text)) {
    throw new Error(
      "This model takes rows that DataVec has transformed, and pasted cells are taken for raw " +
        "ones. Give the transformed rows in brackets, as [[1, 2]], or as a .npy.",
    );
  }
  if (model.refusals.rows && isTable(text)) throw new Error(model.refusals.rows);
  const array = parseNumbers(text);
  if (model.table && array.note) {
    throw new Error(
      "This model's columns have names, and cells here go by position whatever their headings " +
        "say. Give records as JSON, or cells in the model's order with no headings.",
    );
  }
  if (
    spec.dtype.includes("int") &&
    array.values.some((value) => Math.abs(value) > Number.MAX_SAFE_INTEGER)
  ) {
    throw new Error("A browser would round an integer this large. Use a .npy file.");
  }
  return { ...array, shape: fittedShape(array.shape, spec) };
}
