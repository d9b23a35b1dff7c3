// Turns lists, as Python, NumPy and PyTorch write or print them, into JSON.

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const WORDS = new Map(
  Object.entries({ nan: "null", none: "null", null: "null", true: "1", false: "0" }),
);
// These stand around the values: array(…, dtype=float32), np.float32(…), x = ….
const WRAPPING = /,\s*(dtype|shape|device|grad_fn|requires_grad)=(\([^)]*\)|[^,)]*)|^\s*\w+\s*=/g;
const CAST = /(?:\w+\.)?(?:array|asarray|tensor|float\d*|u?int\d*|bool_?)\(/g;
// Cells may have brackets too, as in the heading "[kg]" or an accountant's "(1.5)".
const LIST_START = /^\s*(\w+\s*=\s*)?([\w.]*\(\s*)?\[/;

/** @param {string} text */
export function isList(text) {
  return LIST_START.test(text) && /[\])]$/.test(text.trimEnd());
}

/**
 * Throws an error that says what is wrong. The shape is left for the server to check.
 * @param {string} text
 */
export function listToJson(text) {
  if (/\.\.\.|…/.test(text)) {
    throw new Error("“...” stands for values that were left out. Print x.tolist() instead.");
  }
  if (/[[,]\s*,/.test(text)) throw new Error("A value is missing. Write nan if that is meant.");
  const plain = text.replaceAll("\u2212", "-").replace(WRAPPING, "").replace(CAST, "(");
  /** @type {{ items: string[], sign: string }[]} */
  const outer = [];
  let open = { items: /** @type {string[]} */ ([]), sign: "" };
  for (const token of plain.match(/[[\]()]|[^\s,[\]()]+/g) ?? []) {
    if ("[(".includes(token)) {
      outer.push(open);
      open = { items: [], sign: token };
    } else if ("])".includes(token)) {
      const parent = outer.pop();
      if (!parent) throw new Error(`A “${token}” closes nothing.`);
      parent.items.push(close(open));
      open = parent;
    } else open.items.push(numberToJson(token));
  }
  if (outer.length) throw new Error("A bracket is not closed.");
  return close(open);
}

/**
 * Round brackets, or none, add an axis only around several items.
 * @param {{ items: string[], sign: string }} list
 */
function close({ items, sign }) {
  return sign === "[" || items.length !== 1 ? `[${items.join(", ")}]` : items[0];
}

/** @param {string} text */
function numberToJson(text) {
  const word = WORDS.get(text.toLowerCase().replace(/^np\./, ""));
  if (word) return word;
  if (!NUMBER.test(text) || !Number.isFinite(Number(text))) {
    throw new Error(`“${text.slice(0, 40)}” is not a finite number.`);
  }
  // A Number would round a large integer.
  return String(/^[+-]?\d+$/.test(text) ? BigInt(text) : Number(text));
}
