// Shows how alike some texts are, as a matrix of the cosines between their vectors.

import { range, takeRow } from "./arrays.js";
import { excerpt } from "./classes.js";
import { h, hint, table } from "./dom.js";
import { count } from "./format.js";

const MOST_TEXTS = 50;

/** @type {(vectors: FlatValues, texts: string[]) => Content} */
export function showLikeness(vectors, texts) {
  if (texts.length < 2) return hint("Give two or more texts to see how alike they are.");
  const rows = range(Math.min(texts.length, MOST_TEXTS));
  const units = rows.map((row) => normalize(takeRow(vectors, row).map(Number)));
  const cells = rows.map((row) => [
    hint(String(row)),
    excerpt(texts[row]),
    ...units.map((other) => showCosine(dot(units[row], other))),
  ]);
  return [
    table("Likeness", ["", "Text", ...rows.map(String)], cells),
    hint(
      "Each cell is the cosine of two texts' vectors: 1 for the same meaning, and lower for less. ",
      texts.length > MOST_TEXTS &&
        `These are the first ${MOST_TEXTS} of ${count(texts.length)} texts.`,
    ),
  ];
}

/** @param {number} cosine */
function showCosine(cosine) {
  // A vector of zeros has no direction.
  if (Number.isNaN(cosine)) return "–";
  return h(
    "span",
    { class: "cosine", style: { "--share": Math.max(0, cosine) } },
    cosine.toFixed(2),
  );
}

/** @param {number[]} vector */
function normalize(vector) {
  const length = Math.sqrt(dot(vector, vector));
  return vector.map((one) => one / length);
}

/** @type {(a: number[], b: number[]) => number} */
function dot(a, b) {
  return a.reduce((sum, one, index) => sum + one * b[index], 0);
}
