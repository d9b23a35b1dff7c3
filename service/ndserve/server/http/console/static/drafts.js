// Keeps what the user has entered for each model, for when its page is made again.

/** @type {Map<string, any>} */
const drafts = new Map();

/**
 * Returns the object that was first given for this model and key.
 * @type {<T extends object>(model: Model, key: string, first: T) => T}
 */
export function keepState(model, key, first) {
  const slot = JSON.stringify([model.name, key]);
  if (!drafts.has(slot)) drafts.set(slot, first);
  return drafts.get(slot);
}

/**
 * Gives a control the value of the one that it replaces.
 * @template {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control
 * @param {Model} model
 * @param {string} key
 * @param {Control} control
 */
export function keepValue(model, key, control) {
  const last = keepState(model, key, { control });
  const [own, old] = [control.value, last.control.value];
  control.value = old;
  // A list may have lost that choice.
  if (control.value !== old) control.value = own;
  last.control = control;
  return control;
}
