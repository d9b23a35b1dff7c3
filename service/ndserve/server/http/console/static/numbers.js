// Reads numbers as they are pasted: a table from a spreadsheet, or lists from Python or JSON.

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const WORDS = new Map(Object.entries({ nan: NaN, none: NaN, null: NaN, true: 1, false: 0 }));
// What NumPy and PyTorch print around the values: array(…, dtype=float32), np.float32(…), x = ….
const WRAPPING = /,\s*(dtype|shape|device|grad_fn|requires_grad)=(\([^)]*\)|[^,)]*)|^\s*\w+\s*=/g;
const THOUSANDS_SPACE = /(?<=\d)[\u00a0\u202f](?=\d{3}(?!\d))/g;
const LISTS = /^\s*(\w+\s*=\s*)?([\w.]+\(\s*)?[[(]/;
const CAST = /(?:\w+\.)?(?:array|asarray|tensor|float\d*|u?int\d*|bool_?)\(/g;

export function isTable(text) {
  return !LISTS.test(text);
}

/** Returns {shape, values, note}, with the values flat. Throws an error that says what is wrong. */
export function parseNumbers(pasted) {
  const text = pasted
    .replaceAll("\u2212", "-")
    .replace(/\r\n?/g, "\n")
    .replace(THOUSANDS_SPACE, "");
  if (/\.\.\.|…/.test(text))
    throw new Error("“...” stands for values that were left out. Print x.tolist() instead.");
  const { nested, note } = isTable(text) ? fromTable(text) : fromLists(text);
  const array = { shape: shapeOf(nested), values: [nested].flat(Infinity), note };
  if (!array.values.length) throw new Error("There are no numbers.");
  return array;
}

function fromLists(text) {
  const open = [{ items: [] }];
  for (const token of text
    .replace(WRAPPING, "")
    .replace(CAST, "(")
    .match(/[[\]()]|[^\s,[\]()]+/g)) {
    if ("[(".includes(token)) open.push({ items: [], isList: token === "[" });
    else if (!"])".includes(token)) open.at(-1).items.push(toNumber(token));
    else if (open.length > 1) open.at(-2).items.push(closed(open.pop()));
    else throw new Error(`A “${token}” closes nothing.`);
  }
  if (open.length > 1) throw new Error("A bracket is not closed.");
  return { nested: closed(open[0]) };
}

/** Round brackets, or none, add an axis only around several items. */
function closed({ items, isList }) {
  return isList || items.length !== 1 ? items : items[0];
}

function fromTable(text) {
  const separator = ["\t", ";", ","].find((sign) => text.includes(sign));
  let rows = text
    .split("\n")
    .map((line, index) => ({ line: index + 1, cells: cellsOf(line, separator) }))
    .filter(({ cells }) => cells.length);
  const isHeading = (cell) => !/^[+-]?[\d.,]|^inf/i.test(cell) && !WORDS.has(cell.toLowerCase());
  let note;
  if (rows.length > 1 && rows[0].cells.every(isHeading)) {
    // pandas gives its index no heading.
    const hasIndex =
      rows[0].cells[0] === "" || (!separator && rows[0].cells.length === rows[1].cells.length - 1);
    note = hasIndex ? "without the headings and the index" : "without the headings";
    rows = rows.slice(1).map(({ line, cells }) => ({ line, cells: cells.slice(hasIndex ? 1 : 0) }));
  }
  const plain = withoutCommas(rows.flatMap(({ cells }) => cells));
  const nested = rows.map(({ line, cells }) => {
    try {
      return cells.map((cell) => toNumber(plain(cell), cell));
    } catch (error) {
      throw new Error(`Line ${line}: ${error.message}`);
    }
  });
  return { nested: nested.length === 1 ? nested[0] : nested, note };
}

function cellsOf(line, separator) {
  // A separator counts where an even number of quotes follows it.
  const splitter = line.includes('"')
    ? new RegExp(`${separator}(?=(?:[^"]*"[^"]*")*[^"]*$)`)
    : separator;
  const parts = separator ? line.split(splitter) : line.trim().split(/\s+/);
  const cells = parts.map((cell) => cell.trim().replace(/^"(.*)"$/, "$1"));
  return cells.slice(0, cells.findLastIndex((cell) => cell !== "") + 1);
}

/** Whether a comma inside a cell marks decimals or thousands is settled by the whole table. */
function withoutCommas(cells) {
  const inThousands = (cell) => /^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$/.test(cell);
  const withComma = cells.filter((cell) => cell.includes(","));
  if (!withComma.every(inThousands)) {
    const ungrouped = (cell) =>
      /^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$/.test(cell) ? cell.replaceAll(".", "") : cell;
    const pointed = cells.find((cell) => ungrouped(cell).includes("."));
    const odd = withComma.find((cell) => !inThousands(cell));
    if (pointed)
      throw new Error(`“${pointed}” has a decimal point, and “${odd}” a comma. Use one of them.`);
    return (cell) => ungrouped(cell).replace(",", ".");
  }
  if (withComma.length && !cells.some((cell) => /\.|,.*,/.test(cell))) {
    throw new Error(
      `The comma in “${withComma[0]}” may mark decimals or thousands. Use a decimal point.`,
    );
  }
  return (cell) => cell.replaceAll(",", "");
}

function toNumber(text, written = text) {
  const word = text.toLowerCase().replace(/^np\./, "");
  if (WORDS.has(word)) return WORDS.get(word);
  if (text === "") throw new Error("A cell is empty. Write nan if that is meant.");
  if (!NUMBER.test(text) || !Number.isFinite(+text))
    throw new Error(`“${written.slice(0, 40)}” is not a finite number.`);
  return Number(text);
}

function shapeOf(nested) {
  if (!Array.isArray(nested)) return [];
  const [first = [], ...others] = nested.map(shapeOf);
  const odd = others.findIndex((other) => String(other) !== String(first));
  if (odd >= 0) {
    throw new Error(
      `The rows differ in size: row 1 has [${first}] and row ${odd + 2} has [${others[odd]}].`,
    );
  }
  return [nested.length, ...first];
}
