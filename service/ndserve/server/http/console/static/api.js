// Calls the server that this page came from, and asks for a key when it wants one.

import { askForKey, keyFor, lackOfKey } from "./keys.js";

/**
 * @typedef {object} Options
 * @property {string | Blob | FormData} [body] A call with a body is a POST.
 * @property {string} [type] The body's media type. A form needs none.
 * @property {string} [accept]
 * @property {import("./keys.js").Role} [role]
 * @property {boolean} [ask] If false, a missing key is a refusal like any other.
 * @property {boolean} [brief] If true, the call fails unless its answer comes in a few seconds.
 * @property {AbortSignal} [signal]
 */

export const BASE = new URL(".", location.href);

const BRIEF_SECONDS = 8;

/** Its message is the server's own. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The server wants a key, and none was given. Its own message would speak of headers. */
export class KeyRefusal extends Refusal {}

/** @type {(model: Pick<Model, "name" | "picked">, action?: string, query?: Query) => URL} */
export function modelUrl(model, action = "", query = {}) {
  const url = new URL(`models/${encodeURIComponent(model.name)}${action && `/${action}`}`, BASE);
  for (const [name, value] of Object.entries({ ...query, version: model.picked || undefined })) {
    if (value !== undefined) url.searchParams.set(name, String(value));
  }
  return url;
}

/** @type {(url: URL, options?: Options) => Promise<any>} */
export async function json(url, options) {
  return (await send(url, options)).json();
}

/** @type {(url: URL, options?: Options) => Promise<Response>} */
export async function send(url, options = {}) {
  const { role = "api", ask = true } = options;
  for (;;) {
    const key = keyFor(role);
    const response = await reach(url, key, options);
    if (response.ok) return response;
    const { status } = response;
    // A proxy's error is not JSON, and its 401 does not ask for a key of ours.
    const error = (await response.json().catch(() => null))?.error;
    if (!error) throw new Refusal(status, `The answer had the HTTP status ${status}.`);
    const wantsKey = status === 401 || (status === 403 && /needs an admin key/.test(error));
    if (!wantsKey) throw new Refusal(status, error);
    if (!(ask && (await askForKey(role, key)))) throw new KeyRefusal(status, lackOfKey(role));
  }
}

/** @type {(url: URL, key: string | null, options: Options) => Promise<Response>} */
async function reach(url, key, { body, type, accept = "application/json", brief, signal }) {
  // Not Authorization, which a proxy in front may be using for a login of its own.
  const headers = new Headers({ Accept: accept, ...(key && { "X-API-Key": key }) });
  if (type) headers.set("Content-Type", type);
  // A server that hangs still accepts connections, so only a deadline shows it.
  const deadline = brief ? AbortSignal.timeout(1000 * BRIEF_SECONDS) : undefined;
  try {
    return await fetch(url, {
      method: body ? "POST" : "GET",
      headers,
      body,
      cache: "no-store",
      signal: AbortSignal.any([signal, deadline].filter((one) => one !== undefined)),
    });
  } catch (error) {
    if (signal?.aborted) throw error;
    if (deadline?.aborted) throw new Error(`The server did not answer within ${BRIEF_SECONDS} s.`);
    throw new Error("The server cannot be reached.");
  }
}
