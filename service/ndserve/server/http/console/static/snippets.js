// Writes a call as a curl command or a Python program. Every name in them is a quoted string.

import { BASE, modelUrl } from "./api.js";
import { isWrittenJson, JSON_TYPE, NPY_TYPE } from "./calls.js";
import { editAroundStrings } from "./json-text.js";
import { keyFor } from "./keys.js";

// Linux takes no argument over 128 KiB, and a terminal is slow with far less.
const LONGEST_INLINE = 20_000;
const KEY_VARIABLE = "NDSERVE_API_KEY";
/** @type {Record<string, string>} */
const PYTHON_WORDS = { null: "None", true: "True", false: "False" };

/** @typedef {(model: Model, call: Call) => { text: string, parts: Part[] }} Writer */

/** Each returns the text, and the parts whose files it reads. */
export const WRITERS = { curl: writeCurl, Python: writePython };

/** @type {Writer} */
function writeCurl(model, call) {
  const parts = listSent(call);
  const [{ body, type }] = parts;
  const sending =
    call.request.body instanceof FormData
      ? parts.map(
          (part) =>
            `-F ${quoteShell(`${part.name}=@${quoteCurl(nameOf(part))};type=${part.type}`)}`,
        )
      : [
          `-H ${quoteShell(`Content-Type: ${type}`)}`,
          body instanceof File
            ? `--data-binary ${quoteShell(`@${body.name}`)}`
            : `--data-raw ${quoteShell(body)}`,
        ];
  const lines = [
    `curl ${quoteShell(modelUrl(model, call.task, call.parameters).href)}`,
    keyFor("api") && `-H "X-API-Key: $${KEY_VARIABLE}"`,
    ...sending,
  ];
  return { text: lines.filter(Boolean).join(" \\\n  "), parts };
}

/**
 * ndserve's client sends no CSV or JSON file as it is, so those go through httpx.
 * @type {Writer}
 */
function writePython(model, call) {
  const suitsClient = call.parts.every(
    (part) => isWrittenJson(part) || !/^(text\/csv|application\/json)/.test(part.type),
  );
  const parts = suitsClient ? call.parts : listSent(call);
  const code = (suitsClient ? writeClientCall : writeHttpxCall)(model, call, parts);
  // Each import is needed if its name stands outside the strings.
  const bare = editAroundStrings(
    code,
    (part) => part,
    () => "",
  );
  const imports = Object.entries({
    "os.": "import os",
    "Path(": "from pathlib import Path",
    "httpx.": "import httpx",
    "ndserve.": "import ndserve",
    "np.": "import numpy as np",
  }).flatMap(([name, line]) => (bare.includes(name) ? [line] : []));
  return { text: `${imports.join("\n")}\n\n${code}`, parts };
}

/** @type {(model: Model, call: Call, parts: Part[]) => string} */
function writeClientCall(model, { task, parameters, query }, parts) {
  const entries = parts.map((part) => `    ${quotePython(part.name)}: ${writeValue(part)},\n`);
  const inputs = parts.length > 1 ? `{\n${entries.join("")}}` : writeValue(parts[0]);
  // `classify` would have to be told which of several outputs is meant.
  const classifies = parameters.top && model.labels && model.outputs.length === 1;
  const options = {
    ...parameters,
    top: classifies ? parameters.top : undefined,
    version: model.picked,
  };
  const passed = [
    quotePython(model.name),
    ...(task === "rerank" ? [quotePython(query)] : []),
    "inputs",
    ...Object.entries(options).flatMap(([name, x]) =>
      x === undefined ? [] : [`${name}=${quotePython(x)}`],
    ),
  ];
  const key = keyFor("api") ? `, api_key=os.environ["${KEY_VARIABLE}"]` : "";
  return [
    `inputs = ${inputs}`,
    `with ndserve.Client(${quotePython(BASE.href.replace(/\/$/, ""))}${key}) as client:`,
    `    print(client.${classifies ? "classify" : task}(${passed.join(", ")}))`,
  ].join("\n");
}

/** @type {(model: Model, call: Call, parts: Part[]) => string} */
function writeHttpxCall(model, call, parts) {
  const isForm = call.request.body instanceof FormData;
  const headers = [
    !isForm && `"Content-Type": ${quotePython(parts[0].type)}`,
    keyFor("api") && `"X-API-Key": os.environ["${KEY_VARIABLE}"]`,
  ];
  const files = parts.map(
    (part) =>
      `        ${quotePython(part.name)}: ("file", ${writeBytes(part)}, ${quotePython(part.type)}),\n`,
  );
  return [
    "response = httpx.post(",
    `    ${quotePython(modelUrl(model, call.task, call.parameters).href)},`,
    `    headers={${headers.filter(Boolean).join(", ")}},`,
    isForm ? `    files={\n${files.join("")}    },` : `    content=${writeBytes(parts[0])},`,
    ")",
    "print(response.json())",
  ].join("\n");
}

/**
 * Gives the parts of a form, or else the whole body as one, in a file if it is long.
 * @type {(call: Call) => Part[]}
 */
function listSent({ parts, request: { body, type = "" } }) {
  if (typeof body !== "string") return parts;
  if (body.length <= LONGEST_INLINE) return [{ body, type }];
  const name = type === JSON_TYPE ? "request.json" : "rows.csv";
  return [{ body: new File([body], name), type, unsaved: true }];
}

/** @param {Part} part */
function writeValue(part) {
  if (part.type === NPY_TYPE) return `np.load(${quotePython(nameOf(part))})`;
  if (part.body instanceof File) return writeBytes(part);
  if (part.name) return `np.array(${part.body.replaceAll("null", "np.nan")})`;
  return editAroundStrings(
    part.body,
    (between) => between.replace(/null|true|false/g, (word) => PYTHON_WORDS[word]),
    (string) => quotePython(JSON.parse(string)),
  );
}

/** @param {Part} part */
function writeBytes({ body }) {
  return body instanceof File ? `Path(${quotePython(body.name)}).read_bytes()` : quotePython(body);
}

/** @param {Part} part */
function nameOf({ body }) {
  return body instanceof File ? body.name : "";
}

/**
 * The escapes that JSON.stringify writes are all Python's too.
 * @param {string | number | undefined} value
 */
function quotePython(value) {
  return JSON.stringify(value);
}

/** @param {string} text */
function quoteShell(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

/**
 * In a form's field, curl would end a bare file name at a comma or a semicolon.
 * @param {string} name
 */
function quoteCurl(name) {
  return `"${name.replace(/["\\]/g, "\\$&")}"`;
}
