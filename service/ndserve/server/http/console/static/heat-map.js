// Draws the first row of an input's attributions, in red and blue by their sign.

import { listForms, sizeOf } from "./arrays.js";
import { h, hint } from "./dom.js";
import { value } from "./format.js";

const [FOR, AGAINST] = [
  [224, 72, 48],
  [59, 118, 224],
];
// Browsers refuse a larger canvas.
const LONGEST_SIDE = 16_384;

/** @type {(spec: Input, array: FlatValues, image: Model["image"]) => HTMLElement} */
export function heatMap(spec, array, image) {
  const { rows, columns, cells, axes } = layOut(spec, array, image);
  const which = isBatch(spec, array.shape) && array.shape[0] > 1 && `, row 0 of ${array.shape[0]}`;
  const most = cells.reduce((most, cell) => Math.max(most, Math.abs(cell)), 0);
  const pixels = new ImageData(columns, rows);
  for (const [at, cell] of cells.entries()) {
    pixels.data.set([...(cell < 0 ? AGAINST : FOR), (255 * Math.abs(cell)) / most], 4 * at);
  }
  const canvas = h("canvas", {
    width: Math.min(columns, LONGEST_SIDE),
    height: Math.min(rows, LONGEST_SIDE),
    class: "heat",
    style: { "--aspect": Math.min(Math.max(columns / rows, 0.25), 12) },
    role: "img",
    "aria-label": `Heat map of ${spec.name}`,
  });
  canvas.getContext("2d")?.putImageData(pixels, 0, 0);
  const colours = cells.some((cell) => cell < 0)
    ? "Red raises the target and blue lowers it"
    : "The redder, the more it counts";
  const scale = `${colours}; the strongest is ${value(most)}.`;
  return h(
    "figure",
    {},
    canvas,
    h("figcaption", {}, hint(h("strong", {}, spec.name), which, `: ${axes}. ${scale}`)),
  );
}

/**
 * A picture's channels are summed. Of anything else, the last axis runs across.
 * @param {Input} spec
 * @param {FlatValues} array
 * @param {Model["image"]} image
 */
function layOut(spec, { shape, values }, image) {
  const forms = listForms(spec);
  const sample = isBatch(spec, shape) ? shape.slice(1) : shape;
  const first = values.slice(0, sizeOf(sample)).map(Number);
  const folded = forms.find((form) => form.length === 4 && sizeOf(form.slice(1)) === first.length);
  const sizes = sample.length === 1 && folded ? folded.slice(1) : sample;
  if (sizes.length !== 3) {
    const columns = sizes.at(-1) ?? 1;
    return {
      rows: first.length / columns,
      columns,
      cells: first,
      axes: "its last axis runs across",
    };
  }
  const channelsLast = image?.channels_last ?? sizes[2] < Math.min(sizes[0], 5);
  const [rows, columns] = channelsLast ? sizes : sizes.slice(1);
  /** @type {number[]} */
  const cells = Array(rows * columns).fill(0);
  for (const [at, one] of first.entries()) {
    cells[channelsLast ? Math.floor(at / sizes[2]) : at % cells.length] += one;
  }
  return { rows, columns, cells, axes: "summed over its channels" };
}

/**
 * Attributions have the shape that was sent, which may lack the batch axis.
 * @type {(spec: Input, shape: Shape) => boolean}
 */
function isBatch(spec, shape) {
  return shape.length > 1 && listForms(spec).some((form) => fits(shape, form));
}

/** @type {(shape: Shape, form: Shape) => boolean} */
function fits(shape, form) {
  return (
    shape.length === form.length && form.every((size, axis) => size < 0 || size === shape[axis])
  );
}
