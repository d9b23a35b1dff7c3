// Builds elements. A string child is always a text node, so no name can become markup.

export function h(tag, attributes, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replaces the children. Lists are flattened, and null, undefined and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (isPresent(child)) element.append(child);
  return element;
}

export function button(text, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, text);
}

export function field(text, ...controls) {
  return h("label", { class: "field" }, h("span", {}, text), controls);
}

export function card(title, ...children) {
  return h("section", { class: "card stack" }, h("h2", {}, title), children);
}

export function hint(...children) {
  return h("p", { class: "hint" }, children);
}

export function problem(message) {
  return h("p", { class: "problem", role: "alert" }, message);
}

/** A box that scrolls needs the focus to be scrolled by keyboard. */
export function scroller(label, ...children) {
  return h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": label }, children);
}

export function table(label, headings, rows) {
  const head = h(
    "tr",
    {},
    headings.map((text) => h("th", { scope: "col" }, text)),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h("td", {}, cell)),
    ),
  );
  return scroller(label, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** A row of buttons of which one is pressed, at first the first. */
export function choice(label, names, onchoose) {
  const buttons = names.map((name, index) =>
    button(name, () => choose(name), { "aria-pressed": String(index === 0) }),
  );
  function choose(name) {
    buttons.forEach((one, index) => one.setAttribute("aria-pressed", names[index] === name));
    onchoose(name);
  }
  return h("div", { class: "choice", role: "group", "aria-label": label }, buttons);
}

function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The page's policy forbids the style attribute, but not setting properties.
    else if (name === "style")
      Object.entries(value).forEach((x) => element.style.setProperty(...x));
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}
