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
