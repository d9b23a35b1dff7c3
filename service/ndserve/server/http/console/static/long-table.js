// A table of any length, which makes its rows a page at a time.

import { button, fill, h, table, tableRow } from "./dom.js";
import { count } from "./format.js";

const PAGE_CELLS = 5000;

/** @type {(label: string, headings: string[], length: number, rowAt: (row: number) => Content[]) => Content} */
export function longTable(label, headings, length, rowAt) {
  const element = table(label, headings, []);
  const body = element.getElementsByTagName("tbody")[0];
  const more = button("", showMore);
  const footer = h("div", {}, more);

  function showMore() {
    const start = body.rows.length;
    const end = Math.min(length, start + Math.ceil(PAGE_CELLS / headings.length));
    for (let row = start; row < end; row++) body.append(tableRow(rowAt(row)));
    fill(more, `Show more of the ${count(length)} rows`);
    footer.hidden = end === length;
  }
  showMore();
  return [element, footer];
}
