// Makes a request of what the user gave. Tables and files go as they are, for the server to read.

export const JSON_TYPE = "application/json";
export const NPY_TYPE = "application/x-npy";
export const CSV_TYPE = "text/csv";

const TOP = 5;

/** @type {(model: Model, given: Given) => Call} */
export function makeCall(model, given) {
  const task = given.task ?? (model.tasks.includes("detect") ? "detect" : "predict");
  const isRanked = task === "predict" && model.outputs.some(({ kind }) => kind === "classes");
  const parameters = { top: isRanked ? TOP : undefined, prompt: given.prompt };
  const call = { ...given, task, parameters };
  if (task === "rerank") {
    const body = JSON.stringify({ query: given.query, documents: given.texts });
    return { ...call, request: { body, type: JSON_TYPE } };
  }
  const [first, ...others] = given.parts;
  const takesOne = model.inputs.filter(({ optional }) => !optional).length === 1;
  if (!others.length && (takesOne || !first.name)) {
    const body = isWrittenJson(first) ? `{"inputs": ${first.body}}` : first.body;
    return { ...call, request: { body, type: first.type } };
  }
  if (given.parts.every(isWrittenJson)) {
    const named = given.parts.map(({ name, body }) => `${JSON.stringify(name)}: ${body}`);
    return { ...call, request: { body: `{"inputs": {${named.join(", ")}}}`, type: JSON_TYPE } };
  }
  const [parts, body] = [toFiles(given.parts), new FormData()];
  for (const part of parts) body.append(part.name ?? "", part.body);
  return { ...call, parts, request: { body } };
}

/**
 * A browser will not read a file that has changed since it was chosen, and blames the network.
 * @param {Part[]} parts
 */
export async function checkFiles(parts) {
  for (const { body } of parts) {
    if (!(body instanceof File)) continue;
    if (!body.size) throw new Error(`${body.name} is empty.`);
    try {
      await body.slice(0, 1).arrayBuffer();
    } catch {
      throw new Error(`${body.name} has changed or moved. Choose it again.`);
    }
  }
}

/** @param {Part} part */
export function isWrittenJson({ body, type }) {
  return typeof body === "string" && type === JSON_TYPE;
}

/**
 * A form holds only files. A copied call reads them from one folder, so their names must differ.
 * @type {(parts: Part[]) => (Part & { body: File })[]}
 */
function toFiles(parts) {
  const names = new Set();
  return parts.map((part, index) => {
    const own = part.body instanceof File ? part.body.name : null;
    let name = own ?? `input-${index + 1}.${part.type === JSON_TYPE ? "json" : "csv"}`;
    while (names.has(name)) name = `${index + 1}-${name}`;
    names.add(name);
    const body = new File([part.body], name, { type: part.type });
    return { ...part, body, unsaved: part.unsaved || name !== own };
  });
}
