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
  return h(
    "details",
    { open: isOpen },
    h("summary", {}, h("strong", {}, name), ` ${shape(array.shape)}`),
    longTable(`Values of ${name}`, headings, sizeOf(leading), rowAt),
    width > MOST_COLUMNS &&
      hint(`These are ${MOST_COLUMNS} of ${count(width)} columns. Save the results for all.`),
  );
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
