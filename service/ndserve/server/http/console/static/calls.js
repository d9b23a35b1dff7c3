// What is sent for the inputs that were given.
//
// An input is {name, picture} or {name, npy}, each with a File, or {name, array}. `unsaved` marks
// a file that the page has made, and so is not on the user's disk. Texts come alone, as
// {texts, first, prompt}, where `first` is a query or the first text of every pair. So does
// JSON, as {written}.

import { nested } from "./arrays.js";
import { readNpy } from "./npy.js";

const TOP = 5;

/** Returns {inputs, action, query, body}. The body is a lone file as it is, or else JSON. */
export async function makeCall(model, inputs) {
  if (inputs[0].texts) return makeTextCall(model, inputs);
  const kinds = new Set(model.outputs.map((output) => output.kind));
  const call = {
    inputs,
    action: kinds.has("boxes") ? "detect" : "predict",
    query: kinds.has("classes") && !kinds.has("boxes") ? { top: TOP } : {},
  };
  if (inputs[0].written) return { ...call, body: `{"inputs": ${inputs[0].written}}` };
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

/** Calls the task that the model is for. `sent` is the body before it becomes JSON. */
function makeTextCall(model, inputs) {
  const [{ texts, first, prompt }] = inputs;
  const wanted = ["embed", first && "rerank", "classify"];
  const action = wanted.find((task) => model.tasks.includes(task)) ?? "predict";
  const sent =
    action === "rerank"
      ? { query: first, documents: texts }
      : { inputs: first ? texts.map((text) => [first, text]) : texts };
  const hasPrompt = prompt !== undefined && ["embed", "rerank"].includes(action);
  return { inputs, action, query: hasPrompt ? { prompt } : {}, sent, body: JSON.stringify(sent) };
}
