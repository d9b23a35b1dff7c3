// Lets the user settle what the server cannot tell of a table. Each choice is a parameter of the
// media type, under the same words.

import { CSV_TYPE } from "./calls.js";
import { field, h } from "./dom.js";
import { keepValue } from "./drafts.js";

const TITLE = "How cells are read";
const PARAMETERS = {
  header: ["present", "absent"],
  delimiter: ["comma", "semicolon", "tab", "bar", "space"],
  decimal: ["point", "comma"],
  charset: ["windows-1252", "windows-1251", "utf-16"],
};

/** `spec` is the input that the cells fill by position, if they do. */
export function cellOptions(/** @type {Model} */ model, /** @type {Input | null} */ spec) {
  /** @type {(name: string, options: HTMLElement[]) => HTMLSelectElement} */
  const select = (name, options) =>
    keepValue(model, `${name} of ${spec?.name}`, h("select", { name }, options));
  const selects = Object.entries(PARAMETERS).map(([name, words]) =>
    select(name, [
      h("option", { value: "" }, name === "charset" ? "utf-8" : "as the table shows"),
      ...words.map((word) => h("option", {}, word)),
    ]),
  );
  const fields = selects.map((one) => field(one.name, one));
  const steps =
    hasSteps(spec) &&
    select("steps", [
      h("option", { value: "down" }, "down: each line is a step"),
      h("option", { value: "across" }, "across: each column is a step"),
    ]);

  /** Pasted text is always sent in UTF-8. */
  function readType(/** @type {boolean} */ isFile) {
    const chosen = [...selects, ...(steps ? [steps] : [])].filter(
      ({ name, value }) => value && (isFile || name !== "charset"),
    );
    return [CSV_TYPE, ...chosen.map(({ name, value }) => `${name}=${value}`)].join(";");
  }
  const folded = h("details", { class: "cell-options" }, h("summary", {}, TITLE), fields);
  return { controls: [steps && field("Steps run", steps), folded], readType };
}

/**
 * The server's advice is for a program, which would change the request's header. This words it
 * for the page, and opens the options in `form` that it names.
 * @type {(message: string, form: HTMLElement) => string}
 */
export function adviseOnPage(message, form) {
  const advice = message
    .replace(/add steps=(\w+) to the Content-Type/, "let the steps run $1")
    .replace(/add ((?:(?!add ).)+?) to the Content-Type/g, `choose $1 under “${TITLE}”`);
  if (advice.includes(TITLE)) for (const one of form.querySelectorAll("details")) one.open = true;
  return advice;
}

/**
 * A sequence of tokens has no axis of features, and may lie along a line or down a column.
 * @param {Input | null} spec
 */
function hasSteps(spec) {
  return Boolean(spec?.time_axis) && spec?.shape.length !== 2;
}
