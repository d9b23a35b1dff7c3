// Writes a call as a curl command or a Python program. Every name in them is a quoted string.

import { BASE, modelUrl } from "./api.js";
import { nested } from "./arrays.js";
import { keyFor } from "./keys.js";

// Linux takes no argument over 128 KiB, and few terminals enjoy one.
const LONGEST_INLINE = 20_000;
const KEY_VARIABLE = "NDSERVE_API_KEY";

/** Each returns the text, and the files that it reads which the user has yet to save. */
export const WRITERS = { curl, Python: python };

function curl(model, { inputs, action, query, body }) {
  const isText = typeof body === "string";
  const file = isText ? body.length > LONGEST_INLINE && new File([body], "request.json") : body;
  const lines = [
    `curl ${shellText(modelUrl(model, action, query).href)}`,
    keyFor("api") && `-H "X-API-Key: $${KEY_VARIABLE}"`,
    isText && "-H 'Content-Type: application/json'",
    `--data-binary ${shellText(file ? `@${file.name}` : body)}`,
  ];
  const unsaved = file && (isText || inputs[0].unsaved) ? [file] : [];
  return { text: lines.filter(Boolean).join(" \\\n  "), unsaved };
}

function python(model, { inputs, action, query }) {
  const [{ picture }] = inputs;
  const entries = inputs.map(
    (input) => `    ${pythonText(input.name)}: ${picture ? "" : pythonArray(input)},\n`,
  );
  const given = picture
    ? `Path(${pythonText(picture.name)}).read_bytes()`
    : `{\n${entries.join("")}}`;
  // `classify` would have to be told which of several outputs is meant.
  const classifies = query.top && model.labels && model.outputs.length === 1;
  const options = [
    classifies && `top=${query.top}`,
    query.threshold && `threshold=${query.threshold}`,
    model.picked && `version=${pythonText(model.picked)}`,
  ];
  const key = keyFor("api") ? `, api_key=os.environ["${KEY_VARIABLE}"]` : "";
  const method = classifies ? "classify" : action;
  const lines = [
    key && "import os",
    picture ? "from pathlib import Path" : "import numpy as np",
    "import ndserve\n",
    `inputs = ${given}`,
    `with ndserve.Client(${pythonText(BASE.href.replace(/\/$/, ""))}${key}) as client:`,
    `    print(client.${method}(${[pythonText(model.name), "inputs", ...options].filter(Boolean).join(", ")}))`,
  ];
  const unsaved = inputs
    .filter((input) => input.unsaved)
    .map((input) => input.picture ?? input.npy);
  return { text: lines.filter(Boolean).join("\n"), unsaved };
}

function pythonArray({ npy, array }) {
  if (npy) return `np.load(${pythonText(npy.name)})`;
  return `np.array(${JSON.stringify(nested(array)).replaceAll("null", "np.nan").replaceAll(",", ", ")})`;
}

// JSON's escapes are all Python's too.
function pythonText(text) {
  return JSON.stringify(text);
}

function shellText(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}
