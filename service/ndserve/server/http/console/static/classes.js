// Shows ranked classes: as bars for one row, and as a table for several.

import { h, hint } from "./dom.js";
import { percent, value } from "./format.js";
import { longTable } from "./long-table.js";

const RUNNERS_UP = 2;

/**
 * `isShare` tells that the scores are probabilities. A row that was filtered out has no classes.
 * @type {(label: string, rows: RankedClass[][], isShare: boolean, texts?: string[]) => Content}
 */
export function showClasses(label, rows, isShare, texts) {
  if (rows.length === 1) return ranking(rows[0], isShare);
  const write = isShare ? percent : value;
  const headings = ["Row", ...(texts ? ["Text"] : []), "Class", "Score", "Next"];
  return longTable(label, headings, rows.length, (row) => {
    const [best, ...others] = rows[row];
    const next = others.slice(0, RUNNERS_UP).map((one) => `${one.label} ${write(one.score)}`);
    return [
      hint(String(row)),
      ...(texts ? [excerpt(texts[row])] : []),
      best && h("strong", {}, best.label),
      best && write(best.score),
      hint(next.join(", ")),
    ];
  });
}

/** @type {(items: { index?: number, label: string, score: number | null }[], isShare: boolean) => HTMLElement} */
export function ranking(items, isShare) {
  const bars = items.map(({ index, label, score }) =>
    h(
      "li",
      { style: { "--share": isShare ? score : 0 } },
      index !== undefined && hint(`row ${index}`),
      h("span", { class: "label", dir: "auto" }, label),
      h("span", {}, isShare ? percent(score) : value(score)),
    ),
  );
  return h("ol", { class: "ranking" }, bars);
}

/** @param {string} text */
export function excerpt(text) {
  return h("p", { class: "excerpt", dir: "auto" }, text);
}

/**
 * The columns have the names that `ndserve run` gives them.
 * @type {(rows: RankedClass[][], prefix?: string) => Columns}
 */
export function classColumns(rows, prefix = "") {
  const keys = /** @type {const} */ (["label", "class", "score"]);
  return {
    headings: keys.map((key) => `${prefix}top1_${key}`),
    count: rows.length,
    rowAt: (row) => keys.map((key) => rows[row][0]?.[key] ?? null),
  };
}
