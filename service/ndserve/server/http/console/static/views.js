// A model's tabs. Each view is made when it is first shown, and then keeps its state.

import { h } from "./dom.js";
import { networkView } from "./network.js";
import { here, linkTo } from "./place.js";
import { trafficView } from "./traffic.js";
import { tryView } from "./try-it.js";

/**
 * @typedef {object} View
 * @property {string} view Its name in the address.
 * @property {string} title
 * @property {(model: Model, signal: AbortSignal) => HTMLElement} make
 * @property {boolean} [lasts] If true, it reads only the model's name, and outlives the metadata.
 */

/** @type {View[]} */
const VIEWS = [
  { view: "try", title: "Try it", make: tryView },
  { view: "network", title: "Network", make: networkView },
  { view: "traffic", title: "Traffic", make: trafficView, lasts: true },
];

/**
 * @param {string} name
 * @param {HTMLElement} refuge It takes the focus from a view that is made again.
 */
export function modelViews(name, refuge) {
  const links = VIEWS.map(({ title }) => h("a", {}, title));
  const tabs = h("nav", { class: "tabs", "aria-label": "Views" }, links);
  const element = h("div", { class: "stack" }, tabs);
  /** @type {Map<View, { panel: HTMLElement, life: AbortController }>} */
  const made = new Map();
  /** @type {Model | undefined} */
  let model;

  /** @param {(view: View) => boolean} isOver */
  function discard(isOver) {
    for (const [view, { panel, life }] of made) {
      if (!isOver(view)) continue;
      if (panel.contains(document.activeElement)) refuge.focus({ preventScroll: true });
      life.abort();
      panel.remove();
      made.delete(view);
    }
  }

  /** Shows the address's view, of the metadata that was last given. */
  function show(given = model) {
    if (given !== model && JSON.stringify(given) !== JSON.stringify(model)) {
      discard(({ lasts }) => !lasts);
      model = given;
    }
    const current = VIEWS.find(({ view }) => view === here().view) ?? VIEWS[0];
    if (model && !element.hidden && !made.has(current)) {
      const life = new AbortController();
      made.set(current, { panel: element.appendChild(current.make(model, life.signal)), life });
    }
    for (const [view, { panel }] of made) panel.hidden = view !== current;
    VIEWS.forEach((one, index) => {
      links[index].href = linkTo({ model: name, version: here().version, view: one.view });
      links[index].ariaCurrent = one === current ? "page" : null;
    });
  }

  return { element, show, close: () => discard(() => true) };
}
