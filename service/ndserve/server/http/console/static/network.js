// A model's inputs, outputs, settings and layers.

import { card, h, hint, table } from "./dom.js";
import { count, counted, shape } from "./format.js";
import { layerGraph } from "./layer-graph.js";

const MOST_LABELS = 20;

export function networkView(model) {
  const layers = model.layers.length
    ? layerGraph(model)
    : hint(
        "This ONNX file was not exported by ndserve, so it has operators and no layers to draw.",
      );
  return h(
    "div",
    { class: "columns" },
    h(
      "div",
      { class: "stack" },
      card("Inputs", tensors("Inputs", model.inputs), hint("? is a size that the caller chooses.")),
      card("Outputs", tensors("Outputs", model.outputs)),
      card("In force", settings(model)),
    ),
    card(model.layers.length ? counted(model.layers.length, "layer") : "Layers", layers),
  );
}

function tensors(label, specs) {
  const rows = specs.map((spec) => [
    [spec.name, spec.optional && hint("optional")],
    [spec.dtype, spec.vocabulary && hint(`tokens below ${count(spec.vocabulary)}`)],
    [shape(spec.shape), spec.also_accepts?.map((other) => hint(`or ${shape(other)}`))],
    spec.example_shape ? shape(spec.example_shape) : "–",
  ]);
  return table(label, ["Name", "Type", "Shape", "Example"], rows);
}

function settings(model) {
  const { image, labels } = model;
  const scaling = Object.values(model.scaling).flatMap(Object.entries);
  const others =
    labels?.length > MOST_LABELS ? ` and ${count(labels.length - MOST_LABELS)} more` : "";
  const rows = {
    Revision: model.revision,
    Weights: model.weights_dtype,
    Compute: model.compute_dtype,
    "On the CPU": model.cpu_layers.join(", "),
    Batching: model.batching ? "on" : "off",
    Pictures:
      image && `${image.width} wide, ${image.height} high, ${image.channels}, ${image.resize}`,
    Scaling: scaling.map(([name, how]) => `${name}: ${how}`).join("\n"),
    Labels: labels && labels.slice(0, MOST_LABELS).join(", ") + others,
    Ignored: model.ignored.join("\n"),
  };
  const given = Object.entries(rows).filter(([, text]) => text);
  return h(
    "dl",
    {},
    given.map(([term, text]) => [h("dt", {}, term), h("dd", {}, text)]),
  );
}
