// The list of models, each with its state.

import { fill, h } from "./dom.js";
import { linkTo } from "./place.js";

let shown = null;

export function showModelList(list, models, place) {
  const wanted = JSON.stringify([models, place]);
  if (wanted === shown) return;
  shown = wanted;
  const focused = list.contains(document.activeElement) && document.activeElement.dataset.name;
  fill(
    list,
    models.map((model) => item(model, place)),
  );
  [...list.querySelectorAll("a")].find((link) => link.dataset.name === focused)?.focus();
}

/** An idle model is loaded at its next request. */
export function serves({ state }) {
  return state === "ready" || state === "idle";
}

/** A model that serves and has an error serves its older files. */
export function stateBadge({ state, error }) {
  const word = serves({ state }) && error ? "stale" : state;
  return h("span", { class: `state ${word}` }, word);
}

function item(model, place) {
  const attributes = {
    href: linkTo({ model: model.name, view: place.view }),
    "aria-current": model.name === place.model && "page",
    "data-name": model.name,
    title: model.name,
  };
  return h(
    "li",
    {},
    h("a", attributes, h("span", { class: "name" }, model.name), " ", stateBadge(model)),
  );
}
