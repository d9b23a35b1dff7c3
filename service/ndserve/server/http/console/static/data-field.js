// Takes one input's numbers, or a whole table, as pasted text or as a file.

import { CSV_TYPE, JSON_TYPE, NPY_TYPE } from "./calls.js";
import { cellOptions } from "./cell-options.js";
import { fill, h } from "./dom.js";
import { keepState, keepValue } from "./drafts.js";
import { acceptDrops, fileButton } from "./files.js";
import { shape } from "./format.js";
import { isList, listToJson } from "./lists.js";
import { labelAbove, textBox } from "./run-form.js";

/** @type {Record<string, string | undefined>} */
const TYPES = {
  ".npy": NPY_TYPE,
  ".json": JSON_TYPE,
  ".csv": CSV_TYPE,
  ".tsv": CSV_TYPE,
  ".txt": CSV_TYPE,
};

/** Without `spec`, it takes a table of named columns. */
export function dataField(/** @type {Model} */ model, /** @type {Input | null} */ spec) {
  const [name, title] = [spec?.name, spec?.name ?? "Table"];
  const box = keepValue(model, `text of ${name}`, textBox(describeBox(model, spec)));
  const chosen = keepState(
    model,
    `file of ${name}`,
    /** @type {{ file?: File, unsaved?: boolean }} */ ({}),
  );
  const options = cellOptions(model, spec);
  const status = h("output", { class: "hint" }, chosen.file?.name);

  /** @type {(content: string | File, unsaved?: boolean) => void} */
  function put(content, unsaved = false) {
    Object.assign(chosen, { file: content instanceof File ? content : undefined, unsaved });
    if (box.value !== content) box.value = content instanceof File ? "" : content;
    fill(status, chosen.file?.name);
  }
  /** @returns {Part[]} */
  function read() {
    const { file, unsaved } = chosen;
    if (file) {
      const type = findType(file);
      return [
        { name, body: file, unsaved, type: type === CSV_TYPE ? options.readType(true) : type },
      ];
    }
    if (!box.value.trim()) {
      if (spec?.optional) return [];
      throw new Error(`${title} is empty. Paste something, or choose a file.`);
    }
    if (!(spec && isList(box.value)))
      return [{ name, body: box.value, type: options.readType(false) }];
    try {
      return [{ name, body: listToJson(box.value), type: JSON_TYPE }];
    } catch (error) {
      throw new Error(`${title}: ${/** @type {Error} */ (error).message}`);
    }
  }

  box.addEventListener("input", () => put(box.value));
  const about = spec ? `${spec.dtype}, ${shape(spec.shape)}` : "with its header";
  const choose = fileButton("Choose a file", Object.keys(TYPES).join(), put, {
    "aria-label": `Choose a file for ${title}`,
  });
  const element = h(
    "div",
    { class: "data-field" },
    labelAbove([h("strong", {}, title), " ", h("span", { class: "hint" }, about)], box),
    h("div", { class: "row" }, choose, status),
    options.controls,
  );
  return { name, element: acceptDrops(element, put), read, put };
}

/** @type {(model: Model, spec: Input | null) => object} */
function describeBox(model, spec) {
  if (spec?.optional) return { rows: 1, placeholder: "Optional" };
  if (spec)
    return {
      rows: 4,
      placeholder: "A line of cells for each row, or a list such as [[1, 2], [3, 4]]",
    };
  return { rows: 8, wrap: "off", placeholder: model.table?.columns.map(({ name }) => name).join() };
}

/** @param {File} file */
function findType({ name }) {
  const type = TYPES[name.slice(name.lastIndexOf(".")).toLowerCase()];
  if (type) return type;
  throw new Error(`${name} is not read here. Choose a ${Object.keys(TYPES).join(", ")} file.`);
}
