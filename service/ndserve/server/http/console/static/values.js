// Shows the values of an output.

import { range, sizeOf, takeRow } from "./arrays.js";
import { h, hint } from "./dom.js";
import { count, shape, value } from "./format.js";
import { longTable } from "./long-table.js";

const MOST_COLUMNS = 100;

/**
 * The last axis runs across, under `labels` if it has those, and the others run down.
 * @type {(name: string, array: FlatValues, isOpen: boolean, labels?: string[]) => HTMLElement}
 */
export function showValues(name, array, isOpen, labels) {
  // One value for each row is a column.
  const sizes = array.shape.length === 1 ? [...array.shape, 1] : array.shape;
  const [leading, width] = [sizes.slice(0, -1), sizes.at(-1) ?? 1];
  const columns = range(Math.min(width, MOST_COLUMNS));
  const headings = ["", ...columns.map((column) => labels?.[column] ?? String(column))];
  /** @param {number} row */
  function rowAt(row) {
    const index = leading.map(
      (size, axis) => Math.floor(row / sizeOf(leading.slice(axis + 1))) % size,
    );
    const cells = columns.map((column) => value(array.values[row * width + column]));
    return [hint(index.join(", ")), ...cells];
  }
  const table = longTable(`Values of ${name}`, headings, sizeOf(leading), rowAt);
  return fold(name, shape(array.shape), isOpen, table, width);
}

/** @type {(name: string, array: FlatValues, labels?: string[]) => Columns} */
export function valueColumns(name, array, labels) {
  const width = sizeOf(array.shape.slice(1));
  return {
    get headings() {
      return width === 1 ? [name] : range(width).map((at) => `${name}_${labels?.[at] ?? at}`);
    },
    count: array.shape[0] ?? 1,
    rowAt: (row) => takeRow(array, row),
  };
}

/**
 * Gives [rows, steps, features] a line for each step, which counts from 1 as in `ndserve run`.
 * @type {(name: string, array: FlatValues, labels?: string[]) => Columns}
 */
export function stepColumns(name, { shape: [rows, steps, features], values }, labels) {
  const lines = valueColumns(name, { shape: [rows * steps, features], values }, labels);
  return {
    headings: ["row", "step", ...lines.headings],
    count: lines.count,
    rowAt: (line) => [Math.floor(line / steps), (line % steps) + 1, ...lines.rowAt(line)],
  };
}

/** @type {(name: string, columns: Columns, isOpen: boolean) => HTMLElement} */
export function showSteps(name, { headings, count: lines, rowAt }, isOpen) {
  const shown = headings.slice(0, MOST_COLUMNS);
  const writeLine = (line = 0) => rowAt(line).slice(0, MOST_COLUMNS).map(value);
  const table = longTable(`Values of ${name}`, shown, lines, writeLine);
  return fold(name, "a line for each step", isOpen, table, headings.length);
}

/** @type {(name: string, about: string, isOpen: boolean, table: Content, width: number) => HTMLElement} */
function fold(name, about, isOpen, table, width) {
  return h(
    "details",
    { open: isOpen },
    h("summary", {}, h("strong", {}, name), ` ${about}`),
    table,
    width > MOST_COLUMNS &&
      hint(`These are ${MOST_COLUMNS} of ${count(width)} columns. Save the results for all.`),
  );
}
