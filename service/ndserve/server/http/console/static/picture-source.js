// Takes a picture that is dropped or chosen.

import { fill, h, hint } from "./dom.js";
import { acceptingDrops, fileButton } from "./files.js";

// Naming the types makes an iPhone hand over a JPEG in place of its HEIC.
const TYPES = "image/jpeg,image/png,image/webp,image/bmp";

export function pictureSource(model, submit) {
  const caption = hint("JPEG, PNG, WebP or BMP");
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
