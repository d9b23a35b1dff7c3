// Numbers and shapes as the page shows them.

const FIGURE = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} number */
export function count(number) {
  return number.toLocaleString("en");
}

/** @type {(number: number, noun: string, plural?: string) => string} */
export function counted(number, noun, plural = `${noun}s`) {
  return `${count(number)} ${number === 1 ? noun : plural}`;
}

/**
 * A measurement, or a dash where there is none.
 * @param {number | null | undefined} number
 */
export function figure(number) {
  return typeof number === "number" && Number.isFinite(number) ? FIGURE.format(number) : "–";
}

/**
 * One of an array's values. JSON has null for those that are not finite.
 * @param {unknown} number
 */
export function value(number) {
  if (number === null) return "not finite";
  return String(
    typeof number !== "number" || Number.isInteger(number) ? number : +number.toPrecision(5),
  );
}

/** @param {number | null} share */
export function percent(share) {
  return share === null ? "–" : `${(100 * share).toFixed(1)}%`;
}

/** @param {Shape} sizes */
export function shape(sizes) {
  return sizes.map((size) => (size < 0 ? "?" : size)).join(" × ") || "scalar";
}
