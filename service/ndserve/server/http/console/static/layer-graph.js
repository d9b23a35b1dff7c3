// Draws the layers as boxes with their shapes and parameter counts, to scroll, zoom and search.

import { field, h, scroller, svg } from "./dom.js";
import { count, counted, shape } from "./format.js";
import { layOut, NODE } from "./graph-layout.js";

const LEAST_OPENING_ZOOM = 0.7;
const MARGIN = 24;

export function layerGraph(model) {
  const inputs = model.inputs.filter((spec) => !spec.optional);
  const nodes = [
    ...inputs.map((spec) => ({ ...spec, type: "Input", inputs: [], parameters: 0 })),
    ...model.layers,
  ];
  const { width, height, corners, edges } = layOut(nodes);
  const most = nodes.reduce((most, node) => Math.max(most, node.parameters), 1);
  const boxes = nodes.map((node, index) => box(node, corners[index], most));
  const drawing = h(
    "div",
    { class: "graph", style: { width: `${width}px`, height: `${height}px` } },
    svg("svg", { width, height, "aria-hidden": "true" }, svg("path", { d: edges.join("") })),
    h("ol", {}, boxes),
  );
  const frame = scroller("Layer graph", drawing);
  const zoom = h("input", { type: "range", min: 0.2, max: 1, step: 0.01, value: 1 });
  zoom.addEventListener("input", () => {
    const centre = (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight;
    drawing.style.zoom = zoom.value;
    frame.scrollTop = centre * frame.scrollHeight - frame.clientHeight / 2;
  });
  // A wide graph opens shrunk, on its first input. Nothing has a size until it is on the page.
  requestAnimationFrame(() => {
    zoom.value = Math.max(LEAST_OPENING_ZOOM, (frame.clientWidth - MARGIN) / width);
    drawing.style.zoom = zoom.value;
    bringToCentre(boxes[0], frame);
  });
  return [h("div", { class: "row" }, finder(nodes, boxes, frame), field("Zoom", zoom)), frame];
}

function box(node, { x, y }, most) {
  const style = {
    left: `${x}px`,
    top: `${y}px`,
    width: `${NODE.width}px`,
    height: `${NODE.height}px`,
    "--share": node.parameters / most,
  };
  const sources = node.inputs.length > 0 && `from ${node.inputs.join(", ")}`;
  const title = [
    node.name,
    node.type,
    shape(node.shape),
    counted(node.parameters, "parameter"),
    sources,
  ];
  return h(
    "li",
    { class: sources ? "node" : "node input", style, title: title.filter(Boolean).join("\n") },
    h("div", {}, h("strong", {}, node.name), h("span", {}, node.type)),
    h(
      "div",
      {},
      h("span", {}, shape(node.shape)),
      node.parameters > 0 && h("span", {}, `${count(node.parameters)} params`),
    ),
    h("span", { class: "unseen" }, sources),
  );
}

/** Marks the layers whose name or type has the text. Enter goes to the next. */
function finder(nodes, boxes, frame) {
  const input = h("input", {
    type: "search",
    placeholder: "Find a layer",
    "aria-label": "Find a layer",
  });
  const tally = h("output", { class: "hint" });
  let found = [];
  function goTo(index) {
    tally.value = found.length ? `${index + 1} of ${found.length}` : input.value && "none";
    if (found.length) bringToCentre(found[index], frame);
    // The frame itself may reach below the window.
    found[index]?.scrollIntoView({ block: "nearest" });
    input.onkeydown = ({ key }) => key === "Enter" && goTo((index + 1) % found.length);
  }
  input.addEventListener("input", () => {
    const text = input.value.trim().toLowerCase();
    const matches = ({ name, type }) =>
      text !== "" && `${name}\n${type}`.toLowerCase().includes(text);
    found = boxes.filter((one, index) => one.classList.toggle("found", matches(nodes[index])));
    goTo(0);
  });
  return [input, tally];
}

function bringToCentre(element, frame) {
  const [inner, outer] = [element, frame].map((one) => one.getBoundingClientRect());
  frame.scrollBy(
    inner.left + inner.width / 2 - (outer.left + outer.width / 2),
    inner.top + inner.height / 2 - (outer.top + outer.height / 2),
  );
}
