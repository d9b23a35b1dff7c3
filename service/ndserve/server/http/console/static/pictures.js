// Shows the pictures that the server has decoded, so that the page cannot show others.

import { json, modelUrl } from "./api.js";
import { h } from "./dom.js";

// Smaller pictures are enlarged without smoothing, so that their pixels show.
const LEAST_SMOOTH_SIDE = 100;

/**
 * Gives null where there is no one picture to show.
 * @type {(model: Model, call: Call, answer: Answer, signal: AbortSignal) => Promise<Preview | null>}
 */
export async function fetchPreview(model, call, answer, signal) {
  const rows = answer.detections?.length ?? Object.values(answer.outputs ?? {})[0]?.shape[0];
  if (!model.image || (rows > 1 && !call.parts[0].type.startsWith("image/"))) return null;
  // The answer is still worth showing without it.
  return json(modelUrl(model, "preview"), { ...call.request, signal }).catch(() => null);
}

/**
 * The picture, as large as fits, under elements that are placed in percent of its size.
 * @type {(picture: Thumbnail, label: string, ...overlays: Content[]) => HTMLElement}
 */
export function framed({ url, width, height }, label, ...overlays) {
  const kind = Math.max(width, height) < LEAST_SMOOTH_SIDE ? "picture tiny" : "picture";
  const image = h("img", { src: url, alt: label, width, height });
  return h("div", { class: kind, style: { "--aspect": width / height } }, image, overlays);
}

/** @type {(picture: Thumbnail, label: string) => HTMLElement} */
export function thumbnail(picture, label) {
  const caption = `${label}, ${picture.width} × ${picture.height}`;
  return h(
    "figure",
    { class: "thumbnail" },
    framed(picture, label),
    h("figcaption", { class: "hint" }, caption),
  );
}

export const [SENT, SEEN] = ["The picture that was sent", "As the model saw it"];
