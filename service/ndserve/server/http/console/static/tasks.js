// Work that repeats, and work that a newer request replaces.

import { fill, problem } from "./dom.js";

const POLL_MS = 2000;

/**
 * Runs `work` now and after each pause, while the tab is in view and until `signal` aborts.
 * @type {(work: () => Promise<unknown>, signal?: AbortSignal) => Promise<void>}
 */
export async function poll(work, signal) {
  while (!signal?.aborted) {
    if (!document.hidden) await work();
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

/**
 * Returns a function that takes some work, and shows its result or its error in `place`.
 * Each call aborts the one before, so a slow answer never replaces a newer one.
 * @param {HTMLElement} place
 * @returns {(work: (signal: AbortSignal) => Content | Promise<Content>) => Promise<void>}
 */
export function latestIn(place) {
  let running = new AbortController();
  return async (work) => {
    running.abort();
    running = new AbortController();
    const { signal } = running;
    place.setAttribute("aria-busy", "true");
    let content;
    try {
      content = await work(signal);
    } catch (error) {
      content = problem(/** @type {Error} */ (error).message);
    }
    if (signal.aborted) return;
    place.removeAttribute("aria-busy");
    fill(place, content);
  };
}
