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

function python(model, call) {
  const { inputs, action, query } = call;
  if (inputs[0].texts) return pythonForTexts(model, call);
  const [{ picture, written }] = inputs;
  if (written) {
    const given = { inputs: `json.loads(${pythonText(written)})` };
    return { text: program(model, "import json", given, action, []), unsaved: [] };
  }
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
  ];
  const text = program(
    model,
    picture ? "from pathlib import Path" : "import numpy as np",
    { inputs: given },
    classifies ? "classify" : action,
    options,
  );
  const unsaved = inputs
    .filter((input) => input.unsaved)
    .map((input) => input.picture ?? input.npy);
  return { text, unsaved };
}

function pythonForTexts(model, { action, query, sent }) {
  const written = (value) =>
    Array.isArray(value)
      ? `[\n${value.map((row) => `    ${pythonText(row)},\n`).join("")}]`
      : pythonText(value);
  const given = Object.fromEntries(Object.entries(sent).map(([name, x]) => [name, written(x)]));
  const options = ["prompt" in query && `prompt=${pythonText(query.prompt)}`];
  return { text: program(model, null, given, action, options), unsaved: [] };
}

/** `given` has the code of each argument, by the name of its variable. */
function program(model, imported, given, method, options) {
  const key = keyFor("api") ? `, api_key=os.environ["${KEY_VARIABLE}"]` : "";
  const version = model.picked && `version=${pythonText(model.picked)}`;
  const passed = [pythonText(model.name), ...Object.keys(given), ...options, version];
  const lines = [
    key && "import os",
    imported,
    "import ndserve\n",
    ...Object.entries(given).map(([name, code]) => `${name} = ${code}`),
    `with ndserve.Client(${pythonText(BASE.href.replace(/\/$/, ""))}${key}) as client:`,
    `    print(client.${method}(${passed.filter(Boolean).join(", ")}))`,
  ];
  return lines.filter(Boolean).join("\n");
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
