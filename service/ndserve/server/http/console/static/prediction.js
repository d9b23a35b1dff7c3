// Shows the answer of predict: the best classes where there are any, and each output's values.

import { flattened, sizeOf } from "./arrays.js";
import { h, hint, table } from "./dom.js";
import { count, percent, shape, value } from "./format.js";
import { framed } from "./pictures.js";

const MOST_RANKINGS = 8;
const [MOST_ROWS, MOST_COLUMNS] = [50, 50];

/** Returns the content, and what can be explained in its first row. */
export function prediction(model, answer, picture) {
  const top = new Map(Object.entries(answer.top ?? {}));
  const outputs = model.outputs.map(({ name, kind, activation }) => {
    const array = flattened(answer.outputs[name]);
    const isShare = activation !== null;
    const isRanked = kind === "classes" && top.has(name);
    return { name, array, isShare, rankings: isRanked ? top.get(name) : [] };
  });
  const content = outputs.map(({ name, array, isShare, rankings }) => [
    rankings
      .slice(0, MOST_RANKINGS)
      .map((classes, row) => [
        rankings.length > 1 && hint(`${name}, row ${row}`),
        ranking(classes, isShare),
      ]),
    h(
      "details",
      { open: !rankings.length },
      h("summary", {}, h("strong", {}, name), ` ${shape(array.shape)}`),
      values(name, array),
    ),
  ]);
  return {
    content: [
      picture && h("div", { class: "thumbnail" }, framed(picture)),
      answer.filtered &&
        h(
          "p",
          { class: "warning" },
          `Filtered out, so its values mean nothing: row ${answer.filtered.join(", ")}`,
        ),
      content,
    ],
    targets: outputs.flatMap((output) => targetsIn(output, outputs.length > 1)),
  };
}

function targetsIn({ name, rankings: [classes = []] }, isOneOfSeveral) {
  const known = classes.filter((one) => one.class >= 0);
  if (!known.length) return [{ query: { output: name }, text: `the highest of ${name}` }];
  return known.map((one) => ({
    query: { output: name, target: `index:${one.class}` },
    text: isOneOfSeveral ? `${name}: ${one.label}` : one.label,
  }));
}

export function ranking(classes, isShare) {
  const items = classes.map(({ label, score }) =>
    h(
      "li",
      { style: { "--share": isShare ? score : 0 } },
      h("span", { class: "name" }, label),
      h("span", {}, isShare ? percent(score) : value(score)),
    ),
  );
  return h("ol", { class: "ranking" }, items);
}

/** The last axis runs across, and the others down. */
export function values(name, array) {
  const [leading, width] = [array.shape.slice(0, -1), array.shape.at(-1) ?? 1];
  const upTo = (length, most) => [...Array(Math.min(length, most)).keys()];
  const columns = upTo(width, MOST_COLUMNS);
  const rows = upTo(sizeOf(leading), MOST_ROWS).map((row) => [
    hint(
      leading
        .map((size, axis) => Math.floor(row / sizeOf(leading.slice(axis + 1))) % size)
        .join(", "),
    ),
    ...columns.map((column) => value(array.values[row * width + column])),
  ]);
  const shown = rows.length * columns.length;
  return [
    table(`Values of ${name}`, ["", ...columns.map(String)], rows),
    shown < array.values.length && hint(`${count(shown)} of ${count(array.values.length)} values`),
  ];
}
