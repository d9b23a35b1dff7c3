// Shows the answer of predict: the best classes where there are any, and each output's values.

import { flatten } from "./arrays.js";
import { classColumns, showClasses } from "./classes.js";
import { h } from "./dom.js";
import { SEEN, SENT, thumbnail } from "./pictures.js";
import { showValues, valueColumns } from "./values.js";

/** @type {(model: Model, answer: Answer, preview?: Preview | null, texts?: string[]) => Shown} */
export function showPrediction(model, answer, preview, texts) {
  const top = new Map(Object.entries(answer.top ?? {}));
  const outputs = model.outputs.map(({ name, kind, activation }) => {
    const array = flatten(answer.outputs[name]);
    const classes = kind === "classes" ? top.get(name) : undefined;
    const isLabelled =
      classes && array.shape.length === 2 && array.shape[1] === model.labels?.length;
    const labels = (isLabelled && model.labels) || undefined;
    return { name, array, classes, labels, isShare: activation !== null };
  });
  const ranked = outputs.flatMap(({ classes, ...rest }) => (classes ? [{ ...rest, classes }] : []));
  return {
    content: [
      preview &&
        h(
          "div",
          { class: "row" },
          thumbnail(preview.picture, SENT),
          thumbnail(preview.input, SEEN),
        ),
      ranked.map(({ name, classes, isShare }) => [
        ranked.length > 1 && h("strong", {}, name),
        showClasses(`Classes of ${name}`, classes, isShare, texts),
      ]),
      outputs.map(({ name, array, labels }) => showValues(name, array, !ranked.length, labels)),
    ],
    results: [
      ...ranked.map(({ name, classes }) =>
        classColumns(classes, ranked.length > 1 ? `${name}_` : ""),
      ),
      ...outputs.map(({ name, array, labels }) => valueColumns(name, array, labels)),
    ],
    targets: outputs.flatMap(({ name, classes }) =>
      listTargets(name, classes?.[0], outputs.length > 1),
    ),
  };
}

/** @type {(output: string, classes: RankedClass[] | undefined, isOneOfSeveral: boolean) => Target[]} */
function listTargets(output, classes, isOneOfSeveral) {
  const known = classes?.filter((one) => one.class >= 0);
  if (!known?.length) return [{ parameters: { output }, text: `the highest of ${output}` }];
  return known.map((one) => ({
    parameters: { output, target: `index:${one.class}` },
    text: isOneOfSeveral ? `${output}: ${one.label}` : one.label,
  }));
}
