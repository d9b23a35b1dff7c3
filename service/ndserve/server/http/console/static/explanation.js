// Asks which parts of the last input decided the answer, and shows that as heat.

import { json, modelUrl, send } from "./api.js";
import { flattened } from "./arrays.js";
import { button, card, field, fill, h } from "./dom.js";
import { heatMap } from "./heat-map.js";
import { framed, shownPicture } from "./pictures.js";
import { latestIn } from "./tasks.js";

const METHODS = {
  saliency: "Saliency",
  integrated_gradients: "Integrated gradients",
  grad_cam: "Grad-CAM",
};

/** Returns the card, and a function that gives it a call and its targets, each {query, text}. */
export function explanationCard(model) {
  const method = h(
    "select",
    {},
    Object.entries(METHODS).map(([value, text]) => h("option", { value }, text)),
  );
  const target = h("select", {});
  const result = h("div", { class: "stack", "aria-live": "polite" });
  const show = latestIn(result);
  let [call, targets] = [null, []];

  async function explain(signal) {
    const url = modelUrl(model, "explain", {
      method: method.value,
      ...targets[target.selectedIndex].query,
    });
    if (call.inputs[0].picture) {
      const response = await send(url, { body: call.body, accept: "image/png", signal });
      return framed(await shownPicture(await response.blob(), "Heat map"));
    }
    const { attributions } = await json(url, { body: call.body, signal });
    const explained = model.inputs.filter(({ name }) => Object.hasOwn(attributions, name));
    return explained.map((spec) => heatMap(spec, flattened(attributions[spec.name]), model.image));
  }
  const controls = h(
    "div",
    { class: "row" },
    field("Of", target),
    field("By", method),
    button("Explain", () => show(explain)),
  );
  const element = card("Explanation", controls, result);

  function offer(latest, offered = []) {
    [call, targets] = [latest, offered];
    element.hidden = !targets.length;
    fill(
      target,
      targets.map(({ text }) => h("option", {}, text)),
    );
    show(() => null);
  }
  offer(null);
  return [element, offer];
}
