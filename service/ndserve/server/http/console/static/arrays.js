// The arrays of an answer.

/** @param {Shape} shape */
export function sizeOf(shape) {
  return shape.reduce((a, b) => a * b, 1);
}

/** @type {(array: NDArray) => FlatValues} */
export function flatten({ shape, data }) {
  return { shape, values: /** @type {Cell[]} */ ([data].flat(shape.length + 1)) };
}

/** @type {(array: FlatValues, row: number) => Cell[]} */
export function takeRow({ shape, values }, row) {
  const size = sizeOf(shape.slice(1));
  return values.slice(row * size, (row + 1) * size);
}

/** @param {number} length */
export function range(length) {
  return [...Array(length).keys()];
}

/**
 * Puts the steps of [rows, features, steps] before the features.
 * @type {(array: FlatValues) => FlatValues}
 */
export function swapLastAxes({ shape: [rows, features, steps], values }) {
  const swapped = values.map((_, at) => {
    const [step, feature] = [Math.floor(at / features) % steps, at % features];
    return values[at - (at % (features * steps)) + feature * steps + step];
  });
  return { shape: [rows, steps, features], values: swapped };
}

/**
 * The shapes that an input takes.
 * @param {Input} spec
 */
export function listForms({ shape, also_accepts = [] }) {
  return [shape, ...also_accepts];
}
