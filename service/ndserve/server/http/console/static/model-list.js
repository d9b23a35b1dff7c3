// The list of models with their states, to filter by name and by state.

import { button, fill, h, hint, refill } from "./dom.js";
import { count, counted } from "./format.js";
import { here, linkTo } from "./place.js";
import { MEANINGS, STATES, stateBadge, stateOfModel } from "./states.js";

/** @import { Entry, State } from "./states.js" */

/**
 * Fills `nav`, and returns the function that gives it the models.
 * @type {(nav: HTMLElement, onchoose: () => void) => (models: Entry[]) => void}
 */
export function modelList(nav, onchoose) {
  /** @type {Entry[]} */
  let models = [];
  /** @type {State | null} */
  let wanted = null;
  /** @type {string | undefined} */
  let current;

  const heading = h("h2", {});
  // On a phone, this stands in for the heading, and the list opens from it.
  const opener = button("", () => setOpen(opener.ariaExpanded !== "true"), { class: "opener" });
  const search = h("input", {
    type: "search",
    placeholder: "Find a model",
    "aria-label": "Find a model",
    oninput: draw,
    onkeydown: leaveSearch,
  });
  const filters = STATES.map((state) => button("", () => filterBy(state)));
  const remarks = h("div", { class: "stack", "aria-live": "polite" });
  const list = h("ul", { onkeydown: moveFocus });
  const links = () => [...list.querySelectorAll("a")];

  /** @param {boolean} isOpen */
  function setOpen(isOpen) {
    opener.ariaExpanded = String(isOpen);
  }

  /** @param {State} state */
  function filterBy(state) {
    wanted = state === wanted ? null : state;
    draw();
  }

  function choose() {
    setOpen(false);
    onchoose();
  }

  /** @param {KeyboardEvent} event */
  function leaveSearch(event) {
    if (event.key === "Enter") links().at(0)?.click();
    else if (event.key === "ArrowDown") links().at(0)?.focus();
    else return;
    event.preventDefault();
  }

  /** @param {KeyboardEvent} event */
  function moveFocus(event) {
    const all = links();
    const at = all.findIndex((link) => link.contains(document.activeElement));
    const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: all.length - 1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    all[to]?.focus();
  }

  function drawCounts() {
    const counts = STATES.map((state) => models.filter((x) => stateOfModel(x) === state).length);
    /** @param {State} state @param {number} index */
    const badge = (state, index) => stateBadge(state, `${count(counts[index])} ${state}`);
    STATES.forEach((state, index) => {
      refill(filters[index], badge(state, index));
      filters[index].ariaPressed = String(state === wanted);
      filters[index].hidden = counts[index] === 0 && state !== wanted;
    });
    const total = counted(models.length, "model");
    const unready = STATES.map(badge).filter((_, i) => counts[i] && STATES[i] !== "ready");
    refill(heading, total);
    refill(opener, h("strong", {}, total), unready);
  }

  function draw() {
    drawCounts();
    const text = search.value.trim().toLowerCase();
    const found = models.filter(
      (x) => x.name.toLowerCase().includes(text) && (!wanted || stateOfModel(x) === wanted),
    );
    const isEmptied = models.length > 0 && found.length === 0;
    refill(remarks, wanted && hint(MEANINGS[wanted]), isEmptied && hint("No model matches."));

    // The whole list is one stop for Tab, and the arrow keys move within it.
    const stop = found.find(({ name }) => name === current) ?? found[0];
    const focused = links().find((link) => link === document.activeElement)?.dataset.name;
    refill(
      list,
      found.map((entry) => item(entry, entry === stop, choose)),
    );
    linkOf(focused)?.focus({ preventScroll: true });
  }

  /** @param {string | undefined} name */
  function linkOf(name) {
    return links().find((link) => link.dataset.name === name);
  }

  setOpen(false);
  const states = h("div", { class: "filters", role: "group", "aria-label": "States" }, filters);
  const parts = [opener, h("div", { class: "stack" }, heading, search, states, remarks, list)];
  return (given) => {
    if (!nav.hasChildNodes()) fill(nav, parts);
    const before = current;
    [models, current] = [given, here().model];
    draw();
    if (current !== before) linkOf(current)?.scrollIntoView({ block: "nearest" });
  };
}

/** @type {(entry: Entry, isTabStop: boolean, onclick: () => void) => HTMLElement} */
function item(entry, isTabStop, onclick) {
  const { model, view } = here();
  const attributes = {
    href: linkTo({ model: entry.name, view }),
    "aria-current": entry.name === model && "page",
    "data-name": entry.name,
    tabindex: isTabStop ? 0 : -1,
    onclick,
  };
  const badge = stateBadge(stateOfModel(entry));
  return h("li", {}, h("a", attributes, h("span", {}, entry.name), " ", badge));
}
