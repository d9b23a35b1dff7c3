// Between .npy files and NDArrays in base64, for a file that has to travel with other inputs.
// The format is described in NumPy's numpy.lib.format.

import { sizeOf } from "./arrays.js";

const MAGIC = "\x93NUMPY";
const KINDS = { f: "float", i: "int", u: "uint", b: "bool" };

export async function readNpy(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const text = (start, end) => new TextDecoder("latin1").decode(bytes.subarray(start, end));
  if (bytes.length < 12 || bytes[0] !== MAGIC.charCodeAt(0) || text(1, 6) !== MAGIC.slice(1)) {
    throw new Error(`${file.name} is not a .npy file.`);
  }
  const view = new DataView(bytes.buffer);
  const start = bytes[6] === 1 ? 10 + view.getUint16(8, true) : 12 + view.getUint32(8, true);
  const header = text(10, start);
  const [, order, kind, digit] = /'descr':\s*'([<>|])([fiub])([1248])'/.exec(header) ?? [];
  const sizes = /'shape':\s*\(([^)]*)\)/.exec(header);
  if (!kind || !sizes) throw new Error(`${file.name} does not hold real numbers.`);
  const [shape, width] = [(sizes[1].match(/\d+/g) ?? []).map(Number), Number(digit)];
  let data = bytes.subarray(start);
  if (data.length !== sizeOf(shape) * width)
    throw new Error(`${file.name} is not as long as its header says.`);
  if (order === ">") data = data.map((_, at) => data[at - 2 * (at % width) + width - 1]);
  if (/'fortran_order':\s*True/.test(header)) data = inCOrder(data, shape, width);
  return {
    dtype: kind === "b" ? "bool" : KINDS[kind] + 8 * width,
    shape,
    data: await toBase64(data),
  };
}

export function writeNpy({ dtype, shape, data }, name) {
  const descr = `<${dtype[0]}${(dtype.match(/\d+/) ?? 8) / 8}`;
  const header = `{'descr': '${descr}', 'fortran_order': False, 'shape': (${shape.map((size) => `${size},`).join("")})}\n`;
  const start = `${MAGIC}\x01\x00${String.fromCharCode(header.length & 255, header.length >> 8)}`;
  return new File(
    [Uint8Array.from(start + header + atob(data), (sign) => sign.charCodeAt(0))],
    name,
  );
}

function inCOrder(data, shape, width) {
  const strides = shape.map((_, axis) => sizeOf(shape.slice(axis + 1)));
  const ordered = new Uint8Array(data.length);
  for (let from = 0; from < data.length / width; from++) {
    let [rest, to] = [from, 0];
    shape.forEach((size, axis) => {
      to += (rest % size) * strides[axis];
      rest = Math.floor(rest / size);
    });
    ordered.set(data.subarray(from * width, (from + 1) * width), to * width);
  }
  return ordered;
}

function toBase64(bytes) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.readAsDataURL(new Blob([bytes]));
  });
}
