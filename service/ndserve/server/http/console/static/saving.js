// Saves all of an answer, as a CSV or as the server's own JSON.

import { range } from "./arrays.js";
import { button, h } from "./dom.js";
import { saveFile } from "./files.js";

// Excel reads UTF-8 only after this mark.
const BYTE_ORDER_MARK = "\ufeff";

/** @type {(results: Columns[], writeJson: () => string) => HTMLElement} */
export function saveButtons(results, writeJson) {
  const saveCsv = () => saveFile(new File([BYTE_ORDER_MARK, writeCsv(results)], "results.csv"));
  const saveJson = () => saveFile(new File([writeJson()], "results.json"));
  // Outputs of different lengths do not make one table.
  const isTable = new Set(results.map(({ count }) => count)).size === 1;
  return h(
    "div",
    { class: "row" },
    isTable && button("Save as CSV", saveCsv),
    button("Save as JSON", saveJson),
  );
}

/**
 * Gives a column with 1 in the rows that the answer lists, if it lists any.
 * @type {(name: string, rows: number[] | undefined, count: number) => Columns[]}
 */
export function markColumn(name, rows, count) {
  const marked = new Set(rows);
  return rows ? [{ headings: [name], count, rowAt: (row) => [Number(marked.has(row))] }] : [];
}

/** @param {Columns[]} results */
function writeCsv(results) {
  const rows = range(results[0].count).map((row) => results.flatMap(({ rowAt }) => rowAt(row)));
  const lines = [results.flatMap(({ headings }) => headings), ...rows];
  return lines.map((cells) => `${cells.map(writeCell).join()}\r\n`).join("");
}

/** @param {Cell} cell */
function writeCell(cell) {
  if (typeof cell !== "string") return String(cell ?? "");
  // A spreadsheet would run such a text as a formula.
  const isFormula = /^\s*[=+\-@]|^[\t\r]/.test(cell) && !/^[+-]?\d+(\.\d+)?$/.test(cell);
  return `"${isFormula ? "'" : ""}${cell.replaceAll('"', '""')}"`;
}
