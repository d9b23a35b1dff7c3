// A model's settings, each with the file that it came from.

import { h, hint, scroller, table } from "./dom.js";
import { counted } from "./format.js";

const LONGEST_VALUE = 80;

/** @param {Model} model */
export function settingsTable({ settings }) {
  const rows = Object.entries(settings).map(([key, { value, source }]) => [
    h("code", {}, breakableAtDots(key)),
    settingValue(value),
    source.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part)),
  ]);
  if (!rows.length) return hint("Its files state no settings for its inputs or its answers.");
  return h(
    "div",
    { class: "stack settings" },
    table("Settings", ["Key", "Value", "Source"], rows),
    hint("To change a setting, give its key in model.toml."),
  );
}

/**
 * A long value, such as a thousand labels, is folded away.
 * @param {unknown} value
 */
export function settingValue(value) {
  const text = written(value);
  if (text.length <= LONGEST_VALUE) return h("code", {}, text);
  const size = Array.isArray(value)
    ? counted(value.length, "value")
    : counted(text.length, "character");
  return h("details", {}, h("summary", {}, size), scroller(size, h("code", {}, text)));
}

/** @type {(value: unknown) => string} */
function written(value) {
  return Array.isArray(value) ? `[${value.map(written).join(", ")}]` : JSON.stringify(value);
}

/** @param {string} key */
function breakableAtDots(key) {
  return key.split(/(?<=\.)/).map((part) => [part, h("wbr", {})]);
}
