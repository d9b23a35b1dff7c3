// A pad to draw on, with a pointer or with the keyboard.

import { button, h } from "./dom.js";
import { keepState } from "./drafts.js";
import { PICTURE_TYPE } from "./picture-source.js";
import { centre, paint, SIDE, toPicture } from "./strokes.js";

const KEY_STEP = 14;
/** @type {Record<string, number[] | undefined>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS = "By keyboard, the arrows move the pen, and Space lowers and lifts it.";

/** @type {Source} */
export function drawingSource(model, submit) {
  const image = /** @type {NonNullable<Model["image"]>} */ (model.image);
  const drawing = keepState(model, "drawing", {
    strokes: /** @type {import("./strokes.js").Stroke[]} */ ([]),
    isCentred: true,
  });
  const canvas = h("canvas", {
    width: SIDE,
    height: SIDE,
    tabindex: 0,
    role: "application",
    "aria-label": "Drawing pad",
    "aria-describedby": "pad-keys",
  });
  const cursor = h("span", { class: "pen" });
  const centring = h("input", { type: "checkbox", checked: drawing.isCentred });
  let [pen, isDown] = [[SIDE / 2, SIDE / 2], false];

  async function read() {
    const body = await toPicture(
      drawing.isCentred ? centre(drawing.strokes) : drawing.strokes,
      image,
    );
    return { parts: [{ name: image.input, body, type: PICTURE_TYPE, unsaved: true }] };
  }
  function run() {
    submit(drawing.strokes.length ? read : null);
  }
  /** @param {number[]} point */
  function moveTo(point) {
    pen = point.map((at) => Math.min(SIDE, Math.max(0, at)));
    if (isDown) drawing.strokes.at(-1)?.push(pen);
    paint(canvas, drawing.strokes);
    cursor.style.left = `${(100 * pen[0]) / SIDE}%`;
    cursor.style.top = `${(100 * pen[1]) / SIDE}%`;
    cursor.classList.toggle("down", isDown);
  }
  /** @param {boolean} down */
  function setPen(down) {
    if (down === isDown) return;
    isDown = down;
    if (down) drawing.strokes.push([]);
    moveTo(pen);
    if (!down) run();
  }
  function clear() {
    drawing.strokes = [];
    moveTo(pen);
    run();
  }
  /** @param {PointerEvent} event */
  const locate = (event) =>
    [event.offsetX, event.offsetY].map((at) => (at * SIDE) / canvas.clientWidth);

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    moveTo(locate(event));
    setPen(true);
  };
  canvas.onpointermove = (event) => event.buttons && moveTo(locate(event));
  canvas.onpointerup = canvas.onpointercancel = canvas.onblur = () => setPen(false);
  canvas.onkeydown = (event) => {
    const step = ARROWS[event.key];
    if (step) moveTo(pen.map((at, axis) => at + KEY_STEP * step[axis]));
    else if (event.key === " ") setPen(!isDown);
    else return;
    event.preventDefault();
  };
  centring.onchange = () => {
    drawing.isCentred = centring.checked;
    run();
  };
  moveTo(pen);
  return h(
    "div",
    { class: "stack" },
    h("div", { class: "pad" }, canvas, cursor),
    h("label", { class: "row" }, centring, "Centre and scale it, as MNIST's digits are"),
    h("div", { class: "row" }, button("Run", run, { class: "primary" }), button("Clear", clear)),
    h("p", { class: "hint", id: "pad-keys" }, KEYS),
  );
}
