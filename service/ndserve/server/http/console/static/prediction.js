// Shows the answer of predict: the best classes where there are any, and each output's values.

import { flatten, swapLastAxes } from "./arrays.js";
import { classColumns, showClasses } from "./classes.js";
import { h } from "./dom.js";
import { SEEN, SENT, thumbnail } from "./pictures.js";
import { markColumn } from "./saving.js";
import { showSteps, showValues, stepColumns, valueColumns } from "./values.js";

/** @type {(model: Model, answer: Answer, preview?: Preview | null, texts?: string[]) => Shown} */
export function showPrediction(model, answer, preview, texts) {
  const top = new Map(Object.entries(answer.top ?? {}));
  const outputs = model.outputs.map(({ name, kind, activation, time_axis }) => {
    const given = flatten(answer.outputs[name]);
    const array = time_axis === 2 ? swapLastAxes(given) : given;
    const classes = kind === "classes" ? top.get(name) : undefined;
    const hasClasses = time_axis || (classes && array.shape.length === 2);
    const labels =
      (hasClasses && array.shape.at(-1) === model.labels?.length && model.labels) || undefined;
    const columns = (time_axis ? stepColumns : valueColumns)(name, array, labels);
    /** @param {boolean} isOpen */
    const show = (isOpen) =>
      time_axis ? showSteps(name, columns, isOpen) : showValues(name, array, isOpen, labels);
    return { name, classes, columns, show, isShare: activation !== null };
  });
  const ranked = outputs.flatMap(({ classes, ...rest }) => (classes ? [{ ...rest, classes }] : []));
  return {
    content: [
      preview &&
        h(
          "div",
          { class: "row thumbnails" },
          thumbnail(preview.picture, SENT),
          thumbnail(preview.input, SEEN),
        ),
      ranked.map(({ name, classes, isShare }) => [
        ranked.length > 1 && h("strong", {}, name),
        showClasses(`Classes of ${name}`, classes, isShare, texts),
      ]),
      outputs.map(({ show }) => show(!ranked.length)),
    ],
    results: [
      ...ranked.map(({ name, classes }) =>
        classColumns(classes, ranked.length > 1 ? `${name}_` : ""),
      ),
      ...outputs.map(({ columns }) => columns),
      ...markColumn("filtered", answer.filtered, outputs[0].columns.count),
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
