// Runs the model on what the user gives, and shows what came of it.

import { modelUrl, send } from "./api.js";
import { checkFiles, makeCall } from "./calls.js";
import { adviseOnPage } from "./cell-options.js";
import { copyCard } from "./copy-card.js";
import { findLowestThreshold, showDetections } from "./detections.js";
import { card, h, hint, problem, warning } from "./dom.js";
import { explanationCard } from "./explanation.js";
import { count } from "./format.js";
import { editAroundStrings } from "./json-text.js";
import { fetchPreview } from "./pictures.js";
import { showPrediction } from "./prediction.js";
import { saveButtons } from "./saving.js";
import { sources } from "./sources.js";
import { latestIn } from "./tasks.js";
import { showTextAnswer } from "./text-answer.js";

const OUTDATED = "The input has changed since this answer. Press Run for a new one.";

/** @param {Model} model */
export function tryView(model) {
  const wait = () => hint("The answer appears here.");
  const result = h("div", { class: "stack result", "aria-live": "polite" }, wait());
  const show = latestIn(result);
  const [copying, explaining] = [copyCard(model), explanationCard(model)];
  let [threshold, hasRun] = [model.detector?.threshold ?? 0, false];

  /** @type {(call: Call | null, targets?: Target[]) => void} */
  function offer(call, targets = []) {
    copying.offer(call);
    explaining.offer(call, model.tasks.includes("explain") ? targets : []);
  }
  /** @type {(given: Given, signal: AbortSignal) => Promise<Content>} */
  async function run(given, signal) {
    await checkFiles(given.parts);
    const call = makeCall(model, given);
    const detects = call.task === "detect";
    const parameters = detects ? { threshold: findLowestThreshold(model) } : call.parameters;
    const url = modelUrl(model, call.task, parameters);
    let text = await (await send(url, { ...call.request, signal })).text();
    const answer = parseAnswer(model, text);
    const preview = await fetchPreview(model, call, answer, signal);
    signal.throwIfAborted();
    /** @type {Shown} */
    let shown;
    if (detects) {
      shown = showDetections(model, answer, preview, threshold, (chosen, targets, detections) => {
        [threshold, text] = [chosen, JSON.stringify({ ...answer, detections })];
        offer({ ...call, parameters: { threshold } }, targets);
      });
    } else {
      shown = call.texts
        ? showTextAnswer(model, call.task, call.texts, answer)
        : showPrediction(model, answer, preview);
      offer(call, shown.targets);
    }
    return [listWarnings(model, answer), shown.content, saveButtons(shown.results, () => text)];
  }
  /** @type {Submit} */
  function submit(read) {
    hasRun = read !== null;
    view.classList.remove("outdated");
    offer(null);
    show(async (signal) => {
      try {
        return read ? await run(await read(), signal) : wait();
      } catch (error) {
        return problem(adviseOnPage(/** @type {Error} */ (error).message, input));
      }
    });
  }

  const input = card("Input", sources(model, submit));
  input.addEventListener("input", () => view.classList.toggle("outdated", hasRun));
  const answer = card("Answer", h("div", { class: "if-outdated" }, warning(OUTDATED)), result);
  const view = h(
    "div",
    { class: "columns try" },
    input,
    h("div", { class: "stack answer" }, answer, explaining.element),
    copying.element,
  );
  return view;
}

/** @type {(model: Model, text: string) => Answer} */
function parseAnswer(model, text) {
  if (!model.outputs.some(({ dtype }) => dtype.endsWith("int64"))) return JSON.parse(text);
  // A Number would round a large integer, so that becomes a string.
  const quote = (part = "") => part.replace(/(?<![\d.])-?\d{16,}(?![\d.e])/g, '"$&"');
  return JSON.parse(editAroundStrings(text, quote));
}

/** @type {(model: Model, answer: Answer) => Content} */
function listWarnings(model, { truncated, filtered }) {
  const tokens = count(model.text?.max_tokens ?? 0);
  return [
    truncated && warning(`Cut to ${tokens} tokens: row ${truncated.join(", ")}`),
    filtered && warning(`Filtered out, so its values mean nothing: row ${filtered.join(", ")}`),
  ];
}
