// Shows a detector's boxes, over the picture and in a table, under a live threshold.

import { field, fill, h, hint } from "./dom.js";
import { counted, percent } from "./format.js";
import { longTable } from "./long-table.js";
import { framed, SEEN, SENT, thumbnail } from "./pictures.js";

const MOST_DRAWN = 300;
// Steps of the golden angle keep the hues of neighbouring classes apart.
const HUE_STEP = 137.5;
const CORNERS = ["x1", "y1", "x2", "y2"];

/** @typedef {Box & { image: number }} Found */

/**
 * The server is asked once, for this. A box is suppressed only by a more confident one, so
 * hiding the weaker boxes gives just what a higher threshold would.
 * @param {Model} model
 */
export function findLowestThreshold({ detector }) {
  return Math.min(0.05, detector?.threshold ?? 1);
}

/**
 * `onthreshold` is given each threshold, and the boxes that can be explained at it.
 * @param {Model} model
 * @param {Answer} answer
 * @param {Preview | null} preview
 * @param {number} initial
 * @param {(threshold: number, targets: Target[], detections: Box[][]) => void} onthreshold
 * @returns {Shown}
 */
export function showDetections(model, { detections }, preview, initial, onthreshold) {
  const min = findLowestThreshold(model);
  const slider = h("input", { type: "range", min, max: 1, step: 0.001, value: initial });
  const reading = h("span", { class: "reading", "aria-hidden": "true" });
  const overlay = h("div", { "aria-hidden": "true" });
  const list = h("div", { class: "stack", "aria-live": "off" });
  const headings = ["image", "label", "class", "confidence", "probability", ...CORNERS];
  /** @type {Columns} */
  const columns = { headings, count: 0, rowAt: () => [] };

  function update() {
    const threshold = slider.valueAsNumber;
    const passing = detections.map((boxes) => boxes.filter((box) => box.confidence >= threshold));
    const all = passing.flatMap((boxes, image) => boxes.map((box) => ({ ...box, image })));
    const drawn = (passing[0] ?? []).slice(0, MOST_DRAWN);
    fill(reading, threshold.toFixed(3));
    fill(overlay, preview && drawn.map((box) => outline(box, preview.picture)).reverse());
    const rest = preview && drawn.length < all.length && `; the first ${MOST_DRAWN} are drawn`;
    fill(
      list,
      all.length > 0 && boxTable(all, passing.length > 1),
      hint(counted(all.length, "box", "boxes"), rest),
    );
    columns.count = all.length;
    columns.rowAt = (row) => listCells(all[row]);
    const targets = drawn.map((box, index) => ({
      parameters: { target: `box:${index}`, threshold },
      text: `${box.label}, ${percent(box.confidence)}`,
    }));
    onthreshold(threshold, targets, passing);
  }
  slider.addEventListener("input", update);
  update();
  const content = [
    preview && framed(preview.picture, SENT, overlay),
    h("div", { class: "row threshold" }, field("Threshold", slider), reading),
    list,
    preview && thumbnail(preview.input, SEEN),
  ];
  return { content, results: [columns] };
}

/** @type {(found: Box, picture: Thumbnail) => HTMLElement} */
function outline(found, { width, height }) {
  const [x1, y1, x2, y2] = found.box;
  const style = {
    left: `${(100 * x1) / width}%`,
    top: `${(100 * y1) / height}%`,
    width: `${(100 * (x2 - x1)) / width}%`,
    height: `${(100 * (y2 - y1)) / height}%`,
    ...chooseHue(found),
  };
  // A caption above the picture's edge would be cut off.
  const caption = h(
    "span",
    { class: y1 < 0.07 * height && "inside" },
    `${found.label} ${percent(found.confidence)}`,
  );
  return h("div", { class: "box", style }, caption);
}

/** @type {(boxes: Found[], isBatch: boolean) => Content} */
function boxTable(boxes, isBatch) {
  const headings = ["Image", "Label", "Confidence", "Probability", CORNERS.join(", ")];
  const start = isBatch ? 0 : 1;
  return longTable("Boxes", headings.slice(start), boxes.length, (row) => {
    const found = boxes[row];
    const cells = [
      String(found.image),
      h("span", { class: "swatch", style: chooseHue(found) }, found.label),
      percent(found.confidence),
      percent(found.probability),
      found.box.map(Math.round).join(", "),
    ];
    return cells.slice(start);
  });
}

/** @param {Found} found */
function listCells(found) {
  return [found.image, found.label, found.class, found.confidence, found.probability, ...found.box];
}

/** @param {Box} found */
function chooseHue(found) {
  return { "--hue": (250 + found.class * HUE_STEP) % 360 };
}
