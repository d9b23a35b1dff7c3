// Arrays as {shape, values}, with the values flat and in C order.

export function sizeOf(shape) {
  return shape.reduce((a, b) => a * b, 1);
}

/** From an NDArray of a JSON answer. */
export function flattened({ shape, data }) {
  return { shape, values: [data].flat(Infinity) };
}

export function nested({ shape, values }) {
  if (shape.length === 0) return values[0];
  if (shape.length === 1) return values;
  const [rows, ...rest] = shape;
  const size = sizeOf(rest);
  return Array.from({ length: rows }, (_, row) =>
    nested({ shape: rest, values: values.slice(row * size, (row + 1) * size) }),
  );
}

/**
 * The shape in which an input takes what was pasted. Only axes of size 1 are added, or one flat
 * sample is folded. What fits in no such way is left for the server to refuse.
 */
export function fittedShape(shape, spec) {
  const forms = [spec.shape, ...(spec.also_accepts ?? [])];
  const size = sizeOf(shape);
  const isFlat = shape.length <= 1 || shape.includes(size);
  const padded = (form, sizes) => [
    ...Array(Math.max(0, form.length - sizes.length)).fill(1),
    ...sizes,
  ];
  const readings = [
    () => shape,
    (form) => padded(form, shape),
    (form) => padded(form, isFlat ? [size] : shape),
    (form) => padded(form, form.at(-1) === 1 ? [...shape, 1] : shape),
    (form) => (isFlat ? form.map((wanted) => Math.abs(wanted)) : shape),
  ];
  for (const reading of readings) {
    for (const form of forms) {
      const sizes = reading(form);
      const fits =
        sizes.length === form.length &&
        form.every((wanted, axis) => wanted < 0 || wanted === sizes[axis]);
      if (fits && sizeOf(sizes) === size) return sizes;
    }
  }
  return shape;
}
