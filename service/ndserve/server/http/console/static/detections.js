// Shows a detector's boxes, over the picture and in a table, under a live threshold.

import { field, fill, h, hint, table } from "./dom.js";
import { counted, percent } from "./format.js";
import { framed } from "./pictures.js";

// The server is asked once, for this. A box is suppressed only by a more confident one, so
// hiding the weaker boxes gives just what a higher threshold would.
export const LOWEST_THRESHOLD = 0.05;
const MOST_SHOWN = 100;
// Steps of the golden angle keep the hues of neighbouring classes apart.
const HUE_STEP = 137.5;

/** `images` has each image's boxes. `onthreshold` is given the threshold and the boxes to explain. */
export function detections(images, picture, initial, onthreshold) {
  const slider = h("input", {
    type: "range",
    min: LOWEST_THRESHOLD,
    max: 1,
    step: 0.01,
    value: initial,
  });
  const reading = h("span", { class: "reading", "aria-hidden": "true" });
  const overlay = h("div", { "aria-hidden": "true" });
  const list = h("div", { class: "stack", "aria-live": "off" });

  function update() {
    const threshold = slider.valueAsNumber;
    const passing = images.flatMap((boxes, image) =>
      boxes.filter(({ confidence }) => confidence >= threshold).map((box) => ({ ...box, image })),
    );
    const shown = passing.slice(0, MOST_SHOWN);
    fill(reading, threshold.toFixed(2));
    fill(overlay, picture && shown.map((found) => outline(found, picture)).reverse());
    const rest = shown.length < passing.length && `; the first ${MOST_SHOWN} are shown`;
    fill(
      list,
      shown.length > 0 && boxTable(shown, images.length > 1),
      hint(counted(passing.length, "box", "boxes"), rest),
    );
    const first = shown.filter(({ image }) => image === 0);
    onthreshold(
      threshold,
      first.map((box, index) => ({
        query: { target: `box:${index}`, threshold },
        text: `${box.label}, ${percent(box.confidence)}`,
      })),
    );
  }
  slider.addEventListener("input", update);
  update();
  return [
    picture && framed(picture, overlay),
    h("div", { class: "row threshold" }, field("Threshold", slider), reading),
    list,
  ];
}

function outline(found, { width, height }) {
  const [x1, y1, x2, y2] = found.box;
  const share = (length, whole) => `${(100 * length) / whole}%`;
  const style = {
    left: share(x1, width),
    top: share(y1, height),
    width: share(x2 - x1, width),
    height: share(y2 - y1, height),
    ...hue(found),
  };
  // A caption above the picture's edge would be cut off.
  const caption = h(
    "span",
    { class: y1 < 0.07 * height && "inside" },
    `${found.label} ${percent(found.confidence)}`,
  );
  return h("div", { class: "box", style }, caption);
}

function boxTable(boxes, isBatch) {
  const rows = boxes.map((found) => [
    ...(isBatch ? [String(found.image)] : []),
    h("span", { class: "swatch", style: hue(found) }, found.label),
    percent(found.confidence),
    percent(found.probability),
    found.box.map(Math.round).join(", "),
  ]);
  return table(
    "Boxes",
    [...(isBatch ? ["Image"] : []), "Label", "Confidence", "Probability", "x1, y1, x2, y2"],
    rows,
  );
}

function hue(found) {
  return { "--hue": (250 + found.class * HUE_STEP) % 360 };
}
