// A small line chart whose y axis starts at zero.

import { h, svg } from "./dom.js";
import { figure } from "./format.js";

const [WIDTH, HEIGHT] = [320, 150];
const PLOT = { left: 46, right: 308, top: 8, bottom: 128 };

/**
 * `series` is a list of {name, points}, and `ticks` of [x, text]. A point is [x, y], with x from
 * 0 to 1, and a y that is not finite leaves a gap. `headline` stands beside the title.
 */
export function chart({ title, headline, series, ticks }) {
  const finite = ([, y]) => Number.isFinite(y);
  const ceiling = roundUp(
    Math.max(0, ...series.flatMap(({ points }) => points.filter(finite).map(([, y]) => y))),
  );
  const across = (x) => PLOT.left + x * (PLOT.right - PLOT.left);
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

function roundUp(number) {
  if (number === 0) return 1;
  const power = 10 ** Math.floor(Math.log10(number));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= number);
}
