// What is sent for the inputs that were given.
//
// An input is {name, picture} or {name, npy}, each with a File, or {name, array}. `unsaved` marks
// a file that the page has made, and so is not on the user's disk.

import { nested } from "./arrays.js";
import { readNpy } from "./npy.js";

const TOP = 5;

/** Returns {inputs, action, query, body}. The body is a lone file as it is, or else JSON. */
export async function makeCall(model, inputs) {
  const call = {
    inputs,
    action: model.yolo ? "detect" : "predict",
    query: hasClasses(model) ? { top: TOP } : {},
  };
  const file = inputs[0].picture ?? inputs[0].npy;
  const isOnlyInput =
    inputs.length === 1 && model.inputs.filter((spec) => !spec.optional).length === 1;
  if (isOnlyInput && file) return { ...call, body: file };
  const named = inputs.map(async ({ name, npy, array }) => [
    name,
    npy ? await readNpy(npy) : nested(array),
  ]);
  return {
    ...call,
    body: JSON.stringify({ inputs: Object.fromEntries(await Promise.all(named)) }),
  };
}

/** `top` is refused unless an output has one score a class. */
function hasClasses({ yolo, labels, outputs }) {
  const isRow = ({ shape, activation }) =>
    shape.length === 2 && (shape[1] > 1 || (labels?.length === 2 && activation !== null));
  const isColumnOfPixels = ({ shape }) =>
    shape.length === 4 && shape[1] > 1 && shape[2] === 1 && shape[3] === 1;
  return !yolo && outputs.some((spec) => isRow(spec) || isColumnOfPixels(spec));
}
