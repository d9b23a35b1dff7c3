// Takes a picture, or a file that a plug-in's step reads, with numbers for any other inputs.

import { dataField } from "./data-field.js";
import { fill, h, hint } from "./dom.js";
import { keepState } from "./drafts.js";
import { acceptDrops, fileButton } from "./files.js";
import { runForm } from "./run-form.js";

const FORMATS = ["JPEG", "PNG", "WebP", "HEIC", "AVIF", "TIFF", "GIF", "BMP"];
// Some systems know no media type for a HEIC.
const TYPES = [...FORMATS.map((name) => `image/${name.toLowerCase()}`), ".heic", ".heif"].join();

// The server tells the format by the bytes, whatever the file is called.
export const PICTURE_TYPE = "image/*";

/** @type {Source} */
export function pictureSource(model, submit) {
  const { image } = model;
  const name = image?.input ?? model.inputs[0].name;
  const [noun, accept, type] = image
    ? ["picture", TYPES, PICTURE_TYPE]
    : ["file", "", "application/octet-stream"];
  const chosen = keepState(model, "picture", /** @type {{ file?: File }} */ ({}));
  const formats = image && `${FORMATS.slice(0, -1).join(", ")} or ${FORMATS.at(-1)}`;
  const caption = hint(chosen.file?.name ?? formats);
  const fields = listOtherInputs(model).map((spec) => dataField(model, spec));

  function read() {
    if (!chosen.file) throw new Error(`Choose a ${noun} first.`);
    return { parts: [{ name, body: chosen.file, type }, ...fields.flatMap((one) => one.read())] };
  }
  /** @param {File} file */
  function take(file) {
    chosen.file = file;
    fill(caption, file.name);
    if (!fields.length) submit(read);
  }
  const choose = fileButton(`Choose a ${noun}`, accept, take);
  const drop = h("div", { class: "drop" }, h("p", {}, `Drop a ${noun} here`), choose, caption);
  const others = fields.map(({ element }) => element);
  return runForm(submit, read, null, acceptDrops(drop, take), others);
}

/**
 * The inputs that a picture does not fill.
 * @param {Model} model
 */
export function listOtherInputs({ inputs, image }) {
  return inputs.filter(
    ({ name, kind, optional }) => kind === "array" && !optional && name !== image?.mask,
  );
}
