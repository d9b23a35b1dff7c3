// Takes a picture that is dropped or chosen.

import { fill, h, hint } from "./dom.js";
import { acceptingDrops, fileButton } from "./files.js";

const FORMATS = ["JPEG", "PNG", "WebP", "HEIC", "AVIF", "TIFF", "GIF", "BMP"];
// Some systems know no media type for a HEIC.
const TYPES = [...FORMATS.map((name) => `image/${name.toLowerCase()}`), ".heic", ".heif"].join();

export function pictureSource(model, submit) {
  const caption = hint(`${FORMATS.slice(0, -1).join(", ")} or ${FORMATS.at(-1)}`);
  function take(picture) {
    fill(caption, picture.name);
    submit(() => [{ name: model.inputs[0].name, picture }]);
  }
  const choose = fileButton("Choose a picture", TYPES, take, { class: "primary" });
  return acceptingDrops(
    h("div", { class: "drop" }, h("p", {}, "Drop a picture here"), choose, caption),
    take,
  );
}
