// Offers each way to give input that the model can read.

import { arraySource, tableSource } from "./array-source.js";
import { listForms } from "./arrays.js";
import { choice, warning } from "./dom.js";
import { keepState } from "./drafts.js";
import { drawingSource } from "./drawing-source.js";
import { jsonSource } from "./json-source.js";
import { listOtherInputs, pictureSource } from "./picture-source.js";
import { recordSource } from "./record-source.js";
import { textSource } from "./text-source.js";

// A narrower input holds features, and not a flattened picture.
const FEWEST_PIXELS = 64;

/** @type {(model: Model, submit: Submit) => Content} */
export function sources(model, submit) {
  const panels = new Map(listSources(model).map(([name, make]) => [name, make(model, submit)]));
  const names = [...panels.keys()];
  const chosen = keepState(model, "source", { name: names[0] });

  /** @param {string} name */
  function show(name) {
    chosen.name = name;
    for (const [own, panel] of panels) panel.hidden = own !== name;
  }
  /** @param {string} name */
  function choose(name) {
    if (name !== chosen.name) submit(null);
    show(name);
  }
  show(panels.has(chosen.name) ? chosen.name : names[0]);
  const kinds = names.length > 1 && choice("Kind of input", names, choose, chosen.name);
  return [kinds, [...panels.values()]];
}

/** @type {(model: Model) => [string, Source][]} */
function listSources(model) {
  const { image, table, inputs, refusals } = model;
  const takesStrings = inputs.some(({ dtype }) => dtype === "str");
  const takesTexts = model.text || (takesStrings && table?.columns.length === 1);
  const takesSteps = inputs.some((spec) => spec.time_axis);
  const offered = {
    Draw: image?.channels === "gray" && !listOtherInputs(model).length && drawingSource,
    Picture: image && pictureSource,
    File: inputs[0].kind === "file" && pictureSource,
    Text: takesTexts && textSource,
    Form: table && !takesTexts && !takesSteps && recordSource,
    Table: table && tableSource,
    JSON: (table || takesStrings) && jsonSource,
    Numbers: !(table || takesStrings) && arraySource,
  };
  // These come last, and say what would make the model take such input.
  const refused = {
    Picture: mayTakePictures(model) && (() => warning(refusals.pictures)),
    Text: refusals.texts && (() => warning(refusals.texts)),
  };
  return [offered, refused]
    .flatMap(Object.entries)
    .flatMap(([name, make]) => (make ? [[name, make]] : []));
}

/** @param {Model} model */
function mayTakePictures({ inputs, refusals, table }) {
  const forms = inputs.flatMap(listForms);
  const hasRoom = forms.some((form) => form.length > 2 || form[1] >= FEWEST_PIXELS);
  return hasRoom && !table && refusals.pictures?.startsWith("pictures are refused");
}
