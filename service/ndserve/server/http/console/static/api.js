// Calls the server that this page came from, and asks for a key when it wants one.

import { askForKey, keyFor } from "./keys.js";

/**
 * @typedef {object} Options
 * @property {string | Blob | FormData} [body] A call with a body is a POST.
 * @property {string} [type] The body's media type. A form needs none.
 * @property {string} [accept]
 * @property {"api" | "admin"} [role]
 * @property {boolean} [ask] If false, a missing key is a refusal like any other.
 * @property {AbortSignal} [signal]
 */

export const BASE = new URL(".", location.href);

/** Its message is the server's own. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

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
export async function send(
  url,
  { body, type, accept = "application/json", role = "api", ask = true, signal } = {},
) {
  for (;;) {
    const key = keyFor(role);
    // Not Authorization, which a proxy in front may be using for a login of its own.
    const headers = new Headers({ Accept: accept, ...(key && { "X-API-Key": key }) });
    if (type) headers.set("Content-Type", type);
    const response = await reach(url, { method: body ? "POST" : "GET", headers, body, signal });
    if (response.ok) return response;
    const refusal = new Refusal(response.status, await reason(response));
    const wantsKey =
      refusal.status === 401 ||
      (refusal.status === 403 && /needs an admin key/.test(refusal.message));
    if (!(wantsKey && ask && (await askForKey(role, refusal.message)))) throw refusal;
  }
}

/** @type {(url: URL, options: RequestInit) => Promise<Response>} */
async function reach(url, options) {
  try {
    return await fetch(url, { ...options, cache: "no-store" });
  } catch (error) {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
  }
}

/**
 * A proxy's error is not JSON.
 * @param {Response} response
 */
async function reason(response) {
  const answer = await response.json().catch(() => null);
  return answer?.error ?? `The answer was ${response.status} ${response.statusText}`;
}
