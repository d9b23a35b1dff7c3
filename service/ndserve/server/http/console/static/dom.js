// Builds elements. A string child is always a text node, so no name can become markup.

/** @typedef {Record<string, any>} Attributes A name that starts with `on` is a listener. */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Content[]} children
 */
export function h(tag, attributes, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/** @type {(tag: keyof SVGElementTagNameMap, attributes: Attributes, ...children: Content[]) => SVGElement} */
export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces the children. Lists are flattened, and null, undefined and false are left out.
 * @template {Element} E
 * @param {E} element
 * @param {Content[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  append(element, children);
  return element;
}

/**
 * Like `fill`, for what is drawn at every poll. Children that would look the same are left alone,
 * so they keep the focus and the selection, and an alert is not read out again.
 * @type {(element: Element, ...children: Content[]) => void}
 */
export function refill(element, ...children) {
  const fresh = fill(/** @type {Element} */ (element.cloneNode()), children);
  if (!fresh.isEqualNode(element)) fill(element, [...fresh.childNodes]);
}

/**
 * An element of index.html.
 * @param {string} id
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {(text: string, onclick: () => unknown, attributes?: Attributes) => HTMLButtonElement} */
export function button(text, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, text);
}

/** @type {(text: Content, ...controls: Content[]) => HTMLLabelElement} */
export function field(text, ...controls) {
  return h("label", { class: "field" }, h("span", {}, text), controls);
}

/** @type {(title: string, ...children: Content[]) => HTMLElement} */
export function card(title, ...children) {
  return h("section", { class: "card stack" }, h("h2", {}, title), children);
}

/** @param {Content[]} children */
export function hint(...children) {
  return h("p", { class: "hint" }, children);
}

/** @param {Content[]} children */
export function warning(...children) {
  return h("p", { class: "warning" }, children);
}

/** @param {Content} message */
export function problem(message) {
  return h("p", { class: "problem", role: "alert" }, message);
}

/**
 * A box that scrolls needs the focus to be scrolled by keyboard.
 * @type {(label: string, ...children: Content[]) => HTMLElement}
 */
export function scroller(label, ...children) {
  return h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": label }, children);
}

/** @type {(label: string, headings: Content[], rows: Content[][]) => HTMLElement} */
export function table(label, headings, rows) {
  const head = headings.map((text) => h("th", { scope: "col" }, text));
  const body = h("tbody", {}, rows.map(tableRow));
  return scroller(label, h("table", {}, h("thead", {}, h("tr", {}, head)), body));
}

/** @param {Content[]} cells */
export function tableRow(cells) {
  const filled = cells.map((cell) => h("td", {}, cell));
  return h("tr", {}, filled);
}

/**
 * A row of buttons of which one is pressed.
 * @type {(label: string, names: string[], onchoose: (name: string) => void, first?: string) => HTMLElement}
 */
export function choice(label, names, onchoose, first = names[0]) {
  const buttons = names.map((name) =>
    button(name, () => choose(name), { "aria-pressed": String(name === first) }),
  );
  /** @param {string} name */
  function choose(name) {
    for (const one of buttons) one.setAttribute("aria-pressed", String(one.textContent === name));
    onchoose(name);
  }
  return h("div", { class: "choice", role: "group", "aria-label": label }, buttons);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Content[]} children
 */
function build(element, { style = {}, ...attributes }, children) {
  // The page's policy forbids the style attribute, but not setting properties.
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** @type {(element: Element, content: Content) => void} */
function append(element, content) {
  if (Array.isArray(content)) for (const child of content) append(element, child);
  else if (content) element.append(content);
}
