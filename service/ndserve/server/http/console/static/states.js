// The states of models and versions, as GET /models gives them and as the page words them.

import { h } from "./dom.js";

/**
 * @typedef {object} Version
 * @property {string} version
 * @property {"loading" | "ready" | "idle" | "failed"} state
 * @property {string | null} error
 * @property {string | null} metadata_tag It is null until the version has been loaded once.
 *
 * @typedef {object} Entry
 * @property {string} name
 * @property {Version["state"]} state
 * @property {boolean} stale
 * @property {Version[]} versions The highest comes first.
 *
 * @typedef {keyof typeof MEANINGS} State
 */

export const MEANINGS = {
  ready: "A ready model is in memory, and answers at once.",
  idle: "An idle model is not in memory. Its next request loads it, and so takes longer.",
  loading: "A loading model does not answer yet.",
  stale: "A stale model answers from its older files, because its newest files failed to load.",
  failed: "A failed model could not be loaded, and does not answer.",
};

export const STATES = /** @type {State[]} */ (Object.keys(MEANINGS));

/** @param {Version} version */
export function serves({ state }) {
  return state === "ready" || state === "idle";
}

/** @type {(entry: Entry) => State} */
export function stateOfModel({ state, stale }) {
  return stale ? "stale" : state;
}

/** @type {(version: Version) => State} */
export function stateOfVersion(version) {
  return serves(version) && version.error ? "stale" : version.state;
}

/** @type {(state: State, text?: string) => HTMLElement} */
export function stateBadge(state, text = state) {
  return h("span", { class: `state ${state}`, title: MEANINGS[state] }, text);
}
