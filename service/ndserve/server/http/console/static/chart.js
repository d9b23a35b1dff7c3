// A small line chart whose y axis starts at zero.

import { h, svg } from "./dom.js";
import { figure } from "./format.js";

const [WIDTH, HEIGHT] = [320, 150];
const PLOT = { left: 46, right: 308, top: 8, bottom: 128 };

/**
 * @typedef {[x: number, y: number]} Point x is from 0 to 1. A y that is not finite leaves a gap.
 * @typedef {{ name: string, points: Point[] }} Series
 * @typedef {[x: number, text: string]} Tick
 */

/**
 * `headline` stands beside the title.
 * @param {{ title: string, headline?: string, series: Series[], ticks: Tick[] }} parts
 */
export function chart({ title, headline, series, ticks }) {
  /** @param {Point} point */
  const finite = ([, y]) => Number.isFinite(y);
  const ceiling = roundUp(
    Math.max(0, ...series.flatMap(({ points }) => points.filter(finite).map(([, y]) => y))),
  );
  /** @param {number} x */
  const across = (x) => PLOT.left + x * (PLOT.right - PLOT.left);
  /** @param {number} y */
  const up = (y) => PLOT.bottom - (y / ceiling) * (PLOT.bottom - PLOT.top);
  const grid = [0, ceiling / 2, ceiling].map((y) => [
    svg("line", { x1: PLOT.left, x2: PLOT.right, y1: up(y), y2: up(y) }),
    svg("text", { x: PLOT.left - 6, y: up(y) + 4, "text-anchor": "end" }, figure(y)),
  ]);
  const axis = ticks.map(([x, text]) =>
    svg("text", { x: across(x), y: HEIGHT - 5, "text-anchor": "middle" }, text),
  );
  const lines = series.map(({ points }, number) => {
    const steps = points.map((point, index) => {
      const pen = index > 0 && finite(points[index - 1]) ? "L" : "M";
      return finite(point) ? `${pen}${across(point[0])} ${up(point[1])}` : "";
    });
    const dots = points
      .filter(finite)
      .map(([x, y]) => svg("circle", { cx: across(x), cy: up(y), r: 2 }));
    return svg("g", { class: `series-${number}` }, svg("path", { d: steps.join("") }), dots);
  });
  const legend = series.map(({ name }, number) => h("span", { class: `series-${number}` }, name));
  return h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, h("span", {}, title), h("strong", {}, headline)),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
      grid,
      axis,
      lines,
    ),
    h("div", { class: "legend" }, legend),
  );
}

/** @param {number} number */
function roundUp(number) {
  if (number === 0) return 1;
  const power = 10 ** Math.floor(Math.log10(number));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= number) ?? 10);
}
