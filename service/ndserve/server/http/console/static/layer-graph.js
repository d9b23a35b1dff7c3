// Draws the layers as boxes with their shapes and parameter counts, to scroll, zoom and search.

import { field, h, scroller, svg } from "./dom.js";
import { count, shape } from "./format.js";
import { layOut } from "./graph-layout.js";

/** @param {Model} model */
export function layerGraph(model) {
  const inputs = model.inputs.filter((spec) => !spec.optional);
  /** @type {Layer[]} */
  const nodes = [
    ...inputs.map((spec) => ({ ...spec, type: "Input", inputs: [], parameters: 0 })),
    ...model.layers,
  ];
  const most = nodes.reduce((most, node) => Math.max(most, node.parameters), 1);
  const boxes = nodes.map((node) => box(node, most));
  const drawing = h("div", { class: "graph" }, h("ol", {}, boxes));
  const frame = scroller("Layer graph", drawing);
  // Nothing has a size until it is shown.
  const observer = new ResizeObserver(() => {
    if (!frame.clientWidth) return;
    observer.disconnect();
    arrange(nodes, boxes, drawing);
    bringToCentre(boxes[0], frame);
  });
  observer.observe(frame);
  return [h("div", { class: "row" }, finder(nodes, boxes, frame), zoomer(drawing, frame)), frame];
}

/** @type {(node: Layer, most: number) => HTMLElement} */
function box({ name, type, inputs, parameters, shape: sizes }, most) {
  const sources = inputs.length > 0 && `from ${inputs.join(", ")}`;
  const style = { "--share": parameters / most };
  return h(
    "li",
    { class: sources ? "node" : "node input", style, title: sources },
    h("strong", {}, name),
    h("span", {}, type),
    h(
      "div",
      {},
      h("span", {}, shape(sizes)),
      parameters > 0 && h("span", {}, `${count(parameters)} params`),
    ),
    h("span", { class: "unseen" }, sources),
  );
}

/**
 * Every box takes the size of the largest, so that no name is cut.
 * @type {(nodes: Layer[], boxes: HTMLElement[], drawing: HTMLElement) => void}
 */
function arrange(nodes, boxes, drawing) {
  const sizes = boxes.map((one) => one.getBoundingClientRect());
  /** @param {"width" | "height"} side */
  const largest = (side) => 2 * Math.ceil(Math.max(...sizes.map((size) => size[side])) / 2);
  const size = { width: largest("width"), height: largest("height") };
  const { width, height, corners, edges } = layOut(nodes, size);
  boxes.forEach((one, index) => {
    setPixels(one, { ...corners[index], ...size });
  });
  setPixels(drawing, { width, height });
  drawing.prepend(
    svg("svg", { width, height, "aria-hidden": "true" }, svg("path", { d: edges.join("") })),
  );
}

/** @type {(element: HTMLElement, lengths: Record<string, number>) => void} */
function setPixels(element, lengths) {
  for (const [name, length] of Object.entries(lengths))
    element.style.setProperty(name, `${length}px`);
}

/**
 * What was in the middle of the frame stays there.
 * @type {(drawing: HTMLElement, frame: HTMLElement) => HTMLElement}
 */
function zoomer(drawing, frame) {
  const zoom = h("input", { type: "range", min: 0.2, max: 1, step: 0.01, value: 1 });
  zoom.addEventListener("input", () => {
    const across = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
    const down = (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight;
    drawing.style.zoom = zoom.value;
    frame.scrollTo(
      across * frame.scrollWidth - frame.clientWidth / 2,
      down * frame.scrollHeight - frame.clientHeight / 2,
    );
  });
  return field("Zoom", zoom);
}

/**
 * Marks the layers whose name or type has the text. Enter goes to the next.
 * @type {(nodes: Layer[], boxes: HTMLElement[], frame: HTMLElement) => Content}
 */
function finder(nodes, boxes, frame) {
  const input = h("input", {
    type: "search",
    placeholder: "Find a layer",
    "aria-label": "Find a layer",
  });
  const tally = h("output", { class: "hint" });
  /** @type {HTMLElement[]} */
  let found = [];
  /** @param {number} index */
  function goTo(index) {
    tally.value = found.length ? `${index + 1} of ${found.length}` : input.value && "none";
    if (found.length) bringToCentre(found[index], frame);
    // The frame itself may reach below the window.
    found[index]?.scrollIntoView({ block: "nearest" });
    input.onkeydown = ({ key }) => {
      if (key === "Enter") goTo((index + 1) % found.length);
    };
  }
  input.addEventListener("input", () => {
    const text = input.value.trim().toLowerCase();
    /** @param {Layer} layer */
    const matches = ({ name, type }) =>
      text !== "" && `${name}\n${type}`.toLowerCase().includes(text);
    found = boxes.filter((one, index) => one.classList.toggle("found", matches(nodes[index])));
    goTo(0);
  });
  return [input, tally];
}

/** @type {(element: Element, frame: Element) => void} */
function bringToCentre(element, frame) {
  const [inner, outer] = [element, frame].map((one) => one.getBoundingClientRect());
  frame.scrollBy(
    inner.left + inner.width / 2 - (outer.left + outer.width / 2),
    inner.top + inner.height / 2 - (outer.top + outer.height / 2),
  );
}
