// A pad to draw on, white on black, with a pointer or with the keyboard.

import { button, h } from "./dom.js";

const SIDE = 280;
const PEN_WIDTH = 22;
const KEY_STEP = 14;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function drawingSource(model, submit) {
  const label = {
    role: "application",
    "aria-label": "Drawing pad",
    "aria-describedby": "pad-keys",
  };
  const canvas = h("canvas", { width: SIDE, height: SIDE, tabindex: 0, ...label });
  const cursor = h("span", { class: "pen" });
  const context = canvas.getContext("2d");
  Object.assign(context, { strokeStyle: "white", lineWidth: PEN_WIDTH, lineCap: "round" });
  let [pen, isDown] = [[SIDE / 2, SIDE / 2], false];

  function moveTo(point) {
    if (isDown) context.stroke(new Path2D(`M${pen}L${point}`));
    pen = point;
    Object.assign(cursor.style, {
      left: `${(100 * pen[0]) / SIDE}%`,
      top: `${(100 * pen[1]) / SIDE}%`,
    });
    cursor.classList.toggle("down", isDown);
  }
  function setPen(down) {
    const hasDrawn = isDown && !down;
    isDown = down;
    moveTo(pen);
    if (hasDrawn)
      submit(async () => [
        { name: model.inputs[0].name, picture: await shrunk(canvas, model.image), unsaved: true },
      ]);
  }
  function clear() {
    context.fillRect(0, 0, SIDE, SIDE);
  }
  const pointAt = (event) =>
    [event.offsetX, event.offsetY].map((offset) => (offset * SIDE) / canvas.clientWidth);

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    pen = pointAt(event);
    setPen(true);
  };
  canvas.onpointermove = (event) => event.buttons && moveTo(pointAt(event));
  canvas.onpointerup = canvas.onpointercancel = canvas.onblur = () => setPen(false);
  canvas.onkeydown = (event) => {
    const step = ARROWS[event.key];
    if (step)
      moveTo(pen.map((at, axis) => Math.min(SIDE, Math.max(0, at + KEY_STEP * step[axis]))));
    else if (event.key === " ") setPen(!isDown);
    else return;
    event.preventDefault();
  };
  clear();
  moveTo(pen);
  const startAgain = () => {
    clear();
    submit(null);
  };
  return h(
    "div",
    { class: "stack" },
    h("div", { class: "pad" }, canvas, cursor),
    h("div", {}, button("Clear", startAgain)),
    h(
      "p",
      { class: "hint", id: "pad-keys" },
      "By keyboard, the arrows move the pen, and Space lowers and lifts it.",
    ),
  );
}

/** Shrunk here, by averaging. The server's default filter would leave the strokes jagged. */
async function shrunk(canvas, { width, height }) {
  const small = new OffscreenCanvas(width, height);
  const context = small.getContext("2d", { alpha: false });
  context.imageSmoothingQuality = "high";
  context.drawImage(canvas, 0, 0, width, height);
  return new File([await small.convertToBlob()], "drawing.png");
}
