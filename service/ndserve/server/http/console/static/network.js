// What a model is: its inputs, outputs, tasks, settings and layers.

import { card, h, hint, table } from "./dom.js";
import { count, counted, shape } from "./format.js";
import { layerGraph } from "./layer-graph.js";
import { settingsTable, settingValue } from "./settings.js";

/** @param {Model} model */
export function networkView(model) {
  const { inputs, outputs, layers } = model;
  return h(
    "div",
    { class: "columns network" },
    h(
      "div",
      { class: "stack" },
      card("Inputs", tensors("Inputs", inputs), hint("? is a size that the caller chooses.")),
      card("Outputs", tensors("Outputs", outputs)),
      card("Tasks", tasks(model)),
      card("How it runs", facts(model)),
    ),
    h(
      "div",
      { class: "stack" },
      card("Settings", settingsTable(model)),
      layers.length
        ? card(counted(layers.length, "layer"), layerGraph(model))
        : card(
            "Layers",
            hint("ndserve did not write this ONNX file, so it has no layers to draw."),
          ),
    ),
  );
}

/** @type {(label: string, specs: (Output | Input)[]) => HTMLElement} */
function tensors(label, specs) {
  const rows = specs.map((spec) => {
    /** @type {Partial<Input>} */
    const { optional, vocabulary, also_accepts } = "optional" in spec ? spec : {};
    return [
      [spec.name, optional && hint("optional")],
      [spec.dtype, vocabulary !== undefined && hint(`tokens below ${count(vocabulary)}`)],
      [shape(spec.shape), also_accepts?.map((other) => hint(`or ${shape(other)}`))],
      spec.example_shape ? shape(spec.example_shape) : "–",
    ];
  });
  return table(label, ["Name", "Type", "Shape", "Example"], rows);
}

/** @param {Model} model */
function tasks({ tasks, refusals }) {
  const reasons = Object.entries(refusals).map(([what, why]) =>
    h("details", {}, h("summary", {}, "Why it refuses ", h("code", {}, what)), h("p", {}, why)),
  );
  return [h("p", {}, tasks.join(", ")), reasons];
}

/** @param {Model} model */
function facts(model) {
  const { image, text, labels, optimizations, optimization_bytes: added } = model;
  const scaling = Object.values(model.scaling).flatMap(Object.entries);
  /** @type {Record<string, Content>} */
  const rows = {
    Revision: model.revision,
    "Weights in": model.weights_dtype,
    "Computes in": model.compute_dtype,
    "On the CPU": model.cpu_layers.join(", "),
    Batching: model.batching ? "on" : `off, since ${model.batching_refusal}`,
    Optimizations: [
      optimizations.join(", ") || "none",
      added > 0 && hint(`They add ${counted(added, "byte")} of memory.`),
    ],
    Pictures:
      image && `${image.width} wide, ${image.height} high, ${image.channels}, ${image.resize}`,
    Texts: text && `cut to ${counted(text.max_tokens, "token")}`,
    "DataVec process": model.transform,
    Scaling: scaling.map(([name, how]) => `${name}: ${how}`).join("\n"),
    Labels: labels && !model.settings.labels && settingValue(labels),
    Ignored: model.ignored.join("\n"),
  };
  const given = Object.entries(rows).filter(([, content]) => content);
  return h(
    "dl",
    {},
    given.map(([term, content]) => [h("dt", {}, term), h("dd", {}, content)]),
  );
}
