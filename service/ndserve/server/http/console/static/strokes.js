// Turns the strokes of a drawing into a picture, white on black.

/** @typedef {number[][]} Stroke Its points, in pixels of the pad. */

export const SIDE = 280;
const PEN_WIDTH = 22;
// MNIST's digits fill 20 of its 28 pixels, and have their centre of mass in the middle.
const INK_SIDE = (SIDE * 20) / 28;

/** @type {(canvas: HTMLCanvasElement | OffscreenCanvas, strokes: Stroke[]) => void} */
export function paint(canvas, strokes) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const pen = { strokeStyle: "white", lineWidth: PEN_WIDTH, lineCap: "round", lineJoin: "round" };
  Object.assign(context, pen).fillRect(0, 0, SIDE, SIDE);
  for (const points of strokes) context.stroke(new Path2D(`M${points[0]}L${points.join("L")}`));
}

/**
 * Moves and scales a drawing to where MNIST would have it.
 * @type {(strokes: Stroke[]) => Stroke[]}
 */
export function centre(strokes) {
  const spans = [0, 1].map((axis) => {
    const places = strokes.flat().map((point) => point[axis]);
    return Math.max(...places) - Math.min(...places);
  });
  const scale = (INK_SIDE - PEN_WIDTH) / Math.max(...spans, 1);
  const middle = findCentreOfMass(strokes);
  return strokes.map((points) =>
    points.map((point) => point.map((at, axis) => SIDE / 2 + scale * (at - middle[axis]))),
  );
}

/**
 * It is shrunk here, by averaging. The server's default filter would leave the strokes jagged.
 * @type {(strokes: Stroke[], size: { width: number, height: number }) => Promise<File>}
 */
export async function toPicture(strokes, { width, height }) {
  const [large, small] = [new OffscreenCanvas(SIDE, SIDE), new OffscreenCanvas(width, height)];
  paint(large, strokes);
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (small.getContext("2d"));
  context.imageSmoothingQuality = "high";
  context.drawImage(large, 0, 0, width, height);
  return new File([await small.convertToBlob()], "drawing.png");
}

/** @param {Stroke[]} strokes */
function findCentreOfMass(strokes) {
  let [mass, x, y] = [0, 0, 0];
  for (const points of strokes) {
    for (const [index, [toX, toY]] of points.entries()) {
      const [fromX, fromY] = points[index - 1] ?? [toX, toY];
      // A stroke's first point leaves a dot.
      const ink = index ? Math.hypot(toX - fromX, toY - fromY) : PEN_WIDTH;
      mass += ink;
      x += (ink * (fromX + toX)) / 2;
      y += (ink * (fromY + toY)) / 2;
    }
  }
  return [x / mass, y / mass];
}
