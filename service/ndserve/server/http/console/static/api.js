// Calls the server that this page came from, and asks for a key when it wants one.

import { askForKey, keyFor } from "./keys.js";

export const BASE = new URL(".", location.href);

/** Its message is the server's own. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** `model` has a name, and a version if one was picked. */
export function modelUrl(model, action = "", query = {}) {
  const url = new URL(`models/${encodeURIComponent(model.name)}${action && `/${action}`}`, BASE);
  const version = model.picked ? { version: model.picked } : {};
  url.search = new URLSearchParams({ ...query, ...version });
  return url;
}

export async function json(url, options) {
  return (await send(url, options)).json();
}

/** A call with a body is a POST. With `ask: false`, a missing key is a refusal like any other. */
export async function send(
  url,
  { body, accept = "application/json", role = "api", ask = true, signal } = {},
) {
  for (;;) {
    const key = keyFor(role);
    // Not Authorization, which a proxy in front may be using for a login of its own.
    const headers = { Accept: accept, ...(key && { "X-API-Key": key }) };
    if (body)
      headers["Content-Type"] =
        typeof body === "string" ? "application/json" : "application/octet-stream";
    const response = await reach(url, { method: body ? "POST" : "GET", headers, body, signal });
    if (response.ok) return response;
    const refusal = new Refusal(response.status, await reason(response));
    const wantsKey =
      refusal.status === 401 ||
      (refusal.status === 403 && /needs an admin key/.test(refusal.message));
    if (!(wantsKey && ask && (await askForKey(role, refusal.message)))) throw refusal;
  }
}

async function reach(url, options) {
  try {
    return await fetch(url, { ...options, cache: "no-store" });
  } catch (error) {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
  }
}

// A proxy's error is not JSON.
async function reason(response) {
  const answer = await response.json().catch(() => null);
  return answer?.error ?? `The answer was ${response.status} ${response.statusText}`;
}
