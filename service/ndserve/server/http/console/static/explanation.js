// Asks which parts of the last input decided the answer, and shows that as heat.

import { json, modelUrl, send } from "./api.js";
import { flatten, takeRow } from "./arrays.js";
import { card, field, fill, h, table } from "./dom.js";
import { value } from "./format.js";
import { heatMap } from "./heat-map.js";
import { PICTURE_TYPE } from "./picture-source.js";
import { framed } from "./pictures.js";
import { latestIn } from "./tasks.js";

const METHODS = {
  saliency: "Saliency",
  integrated_gradients: "Integrated gradients",
  grad_cam: "Grad-CAM",
};

/** `offer` gives the card a call, and what can be explained in its answer. */
export function explanationCard(/** @type {Model} */ model) {
  const result = h("div", { class: "stack", "aria-live": "polite" });
  const show = latestIn(result);
  const clear = () => show(() => null);
  const methods = Object.entries(METHODS).map(([value, text]) => h("option", { value }, text));
  const method = h("select", { onchange: clear }, methods);
  const target = h("select", { onchange: clear });
  const start = h("button", { type: "button" }, "Explain");
  const controls = h("div", { class: "row" }, field("Of", target), field("By", method), start);
  const element = card("Explanation", controls, result);

  /** @type {(call: Call | null, targets: Target[]) => void} */
  function offer(call, targets) {
    element.hidden = !targets.length;
    fill(
      target,
      targets.map(({ text }) => h("option", {}, text)),
    );
    start.onclick = () => {
      const parameters = { method: method.value, ...targets[target.selectedIndex].parameters };
      show((signal) => call && explain(model, call, parameters, signal));
    };
    clear();
  }
  element.classList.add("if-current");
  offer(null, []);
  return { element, offer };
}

/** @type {(model: Model, call: Call, parameters: Query, signal: AbortSignal) => Promise<Content>} */
async function explain(model, { parts, request }, parameters, signal) {
  const url = modelUrl(model, "explain", parameters);
  if (parts[0].type === PICTURE_TYPE) {
    const response = await send(url, { ...request, accept: "image/png", signal });
    return showPng(await response.blob());
  }
  const { attributions } = await json(url, { ...request, signal });
  const explained = model.inputs.filter(({ name }) => Object.hasOwn(attributions, name));
  const arrays = explained.map(({ name }) => flatten(attributions[name]));
  return [
    explained.map((spec, index) => heatMap(spec, arrays[index], model.image)),
    listFeatures(model, arrays),
  ];
}

/**
 * Names the first row's attributions, if the model has a name for each.
 * @type {(model: Model, arrays: FlatValues[]) => Content}
 */
function listFeatures(model, arrays) {
  const names = model.table?.features ?? model.table?.columns.map(({ name }) => name);
  const values = arrays.flatMap((array) => (array.shape.length === 2 ? takeRow(array, 0) : []));
  if (names?.length !== values.length) return null;
  const rows = names.map((name, index) => [name, value(values[index])]);
  return table("Attributions", ["Feature", "Attribution"], rows);
}

/** @param {Blob} png */
async function showPng(png) {
  const image = h("img", { src: URL.createObjectURL(png) });
  await image.decode();
  const size = { width: image.naturalWidth, height: image.naturalHeight };
  const element = framed({ ...size, url: image.src }, "Heat map");
  element.addEventListener("load", () => URL.revokeObjectURL(image.src), { capture: true });
  return element;
}
