// Shows a picture the way up that the server reads it.

import { h } from "./dom.js";
import { withoutWebpOrientation } from "./webp.js";

const LONGEST_SIDE = 1600;
// For each EXIF orientation, the canvas transform that sets a picture upright about its centre.
const TURNS = {
  1: [1, 0, 0, 1],
  2: [-1, 0, 0, 1],
  3: [-1, 0, 0, -1],
  4: [1, 0, 0, -1],
  5: [0, 1, 1, 0],
  6: [0, 1, -1, 0],
  7: [0, -1, -1, 0],
  8: [0, -1, 1, 0],
};

/** Returns a canvas to show, and the size of the upright picture in its own pixels. */
export async function shownPicture(picture, label = "The picture that was sent") {
  const { file, orientation } = await withoutWebpOrientation(picture);
  const [bitmap, turn] = [await createImageBitmap(file), TURNS[orientation] ?? TURNS[1]];
  const [width, height] = turn[0] ? [bitmap.width, bitmap.height] : [bitmap.height, bitmap.width];
  const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  const size = { width: Math.ceil(width * scale), height: Math.ceil(height * scale) };
  const canvas = h("canvas", { ...size, role: "img", "aria-label": label });
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.setTransform(...turn.map((one) => one * scale), size.width / 2, size.height / 2);
  context.drawImage(bitmap, -bitmap.width / 2, -bitmap.height / 2);
  bitmap.close();
  return { canvas, width, height };
}

/** The picture, as large as fits, under elements that are placed in percent of its size. */
export function framed({ canvas, width, height }, ...overlays) {
  const style = { "--aspect": width / height };
  return h(
    "div",
    { class: Math.max(width, height) < 100 ? "picture tiny" : "picture", style },
    canvas,
    overlays,
  );
}
