// Runs the model on a picture, a drawing, texts, records or numbers, and shows what came of it.

import { json, modelUrl } from "./api.js";
import { arraySource } from "./array-source.js";
import { makeCall } from "./calls.js";
import { copyCard } from "./copy-card.js";
import { detections, LOWEST_THRESHOLD } from "./detections.js";
import { card, choice, h, hint } from "./dom.js";
import { drawingSource } from "./drawing-source.js";
import { explanationCard } from "./explanation.js";
import { jsonSource } from "./json-source.js";
import { pictureSource } from "./picture-source.js";
import { shownPicture } from "./pictures.js";
import { prediction } from "./prediction.js";
import { latestIn } from "./tasks.js";
import { textAnswer } from "./text-answer.js";
import { textSource } from "./text-source.js";

export function tryView(model) {
  const waiting = () => hint("The answer appears here.");
  const result = h("div", { class: "stack", "aria-live": "polite" }, waiting());
  const show = latestIn(result);
  const [copying, offerCopy] = copyCard(model);
  const [explaining, offerExplanation] = explanationCard(model);
  let threshold = model.detector?.threshold;

  function offer(call, targets) {
    offerCopy(call);
    offerExplanation(call, model.tasks.includes("explain") ? targets : []);
  }
  async function run(readInputs, signal) {
    const call = await makeCall(model, await readInputs());
    const query = model.detector ? { threshold: LOWEST_THRESHOLD } : call.query;
    const answer = await json(modelUrl(model, call.action, query), { body: call.body, signal });
    // Few browsers can show a HEIC or a TIFF, and the answer then comes without its picture.
    const sent = call.inputs[0].picture;
    const picture = sent && (await shownPicture(sent).catch(() => null));
    signal.throwIfAborted();
    if (call.inputs[0].texts) {
      offer(call);
      return textAnswer(model, call, answer);
    }
    if (model.detector) {
      return detections(answer.detections, picture, threshold, (chosen, targets) => {
        threshold = chosen;
        offer({ ...call, query: { threshold } }, targets);
      });
    }
    const { content, targets } = prediction(model, answer, picture);
    offer(call, targets);
    return content;
  }
  /** `readInputs` gives the inputs of a call, or is null to clear the last one. */
  function submit(readInputs) {
    offer(null);
    show(readInputs ? (signal) => run(readInputs, signal) : waiting);
  }

  return h(
    "div",
    { class: "columns try" },
    card("Input", sources(model, submit)),
    h("div", { class: "stack answer" }, card("Answer", result), explaining),
    copying,
  );
}

function sources(model, submit) {
  const takesStrings = model.inputs.some((spec) => spec.dtype === "str");
  const panels = [
    model.image?.channels === "gray" && ["Draw", drawingSource(model, submit)],
    model.image && ["Picture", pictureSource(model, submit)],
    model.text && ["Text", textSource(model, submit)],
    (model.table || takesStrings) && ["JSON", jsonSource(model, submit)],
    !takesStrings && ["Numbers", arraySource(model, submit)],
  ].filter(Boolean);
  const choose = (chosen) => panels.forEach(([name, panel]) => (panel.hidden = name !== chosen));
  choose(panels[0][0]);
  const kinds =
    panels.length > 1 &&
    choice(
      "Kind of input",
      panels.map(([name]) => name),
      choose,
    );
  return [kinds, panels.map(([, panel]) => panel)];
}
