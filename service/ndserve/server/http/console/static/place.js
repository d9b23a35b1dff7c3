// What is shown is in the address's fragment, so that it can be linked to and gone back from.

/** @typedef {{ model?: string, version?: string, view?: string }} Place */

/** @returns {Place} */
export function here() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** @param {Place} place */
export function linkTo(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
}

/**
 * Changes the address without a step in the history, and without an event.
 * @param {Place} changes
 */
export function correctAddress(changes) {
  history.replaceState(null, "", linkTo({ ...here(), ...changes }));
}
