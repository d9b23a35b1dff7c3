// Takes texts, one on each line, with a query or a prompt where the task has a use for one.

import { JSON_TYPE } from "./calls.js";
import { field, h, hint } from "./dom.js";
import { keepValue } from "./drafts.js";
import { fetchSample, labelAbove, runForm, textBox } from "./run-form.js";

const TASKS = {
  embed: "Compare their meanings",
  rerank: "Rank them for a query",
  classify: "Classify them",
  predict: "Give the raw outputs",
};

/** @type {Source} */
export function textSource(model, submit) {
  const offered = Object.entries(TASKS).filter(([name]) => model.tasks.includes(name));
  const tasks = offered.map(([value, text]) => h("option", { value }, text));
  const task = keepValue(model, "task", h("select", { onchange: showFields }, tasks));
  const box = keepValue(model, "texts", textBox({ rows: 6, dir: "auto", spellcheck: "true" }));
  const query = keepValue(model, "query", h("input", { dir: "auto" }));
  const first = keepValue(model, "first", h("input", { dir: "auto" }));
  const prompt = keepValue(model, "prompt", h("select", {}, listPrompts(model)));
  const fields = {
    query: field("Query", query),
    first: field("First of each pair, if any", first),
    prompt: field("Prompt", prompt),
  };

  function showFields() {
    const takesPrompt = ["embed", "rerank"].includes(task.value);
    fields.query.hidden = task.value !== "rerank";
    fields.first.hidden = takesPrompt || !model.text || Boolean(model.text.words);
    fields.prompt.hidden = !takesPrompt || prompt.options.length < 2;
  }
  function read() {
    const texts = box.value.split("\n").filter((line) => line.trim());
    if (!texts.length) throw new Error("There are no texts.");
    if (!(fields.query.hidden || query.value.trim())) throw new Error("There is no query.");
    const isPaired = first.value && !fields.first.hidden;
    const body = JSON.stringify(isPaired ? texts.map((text) => [first.value, text]) : texts);
    return {
      parts: [{ body, type: JSON_TYPE }],
      task: task.value,
      texts,
      query: query.value,
      prompt: fields.prompt.hidden ? undefined : prompt.value,
    };
  }
  async function fillSample() {
    /** @type {(string | string[])[]} */
    const sample = model.text
      ? await fetchSample(model)
      : Object.values(model.table?.example ?? {});
    const rows = sample.map((row) => [row].flat());
    box.value = rows.map((row) => row.at(-1)).join("\n");
    query.value = first.value = rows[0].at(-2) ?? "";
  }
  showFields();
  const refusal = tasks.length === 1 && model.refusals.embed;
  return runForm(
    submit,
    read,
    fillSample,
    tasks.length > 1 && field("Task", task),
    Object.values(fields),
    labelAbove([h("strong", {}, "Texts"), ", one on each line"], box),
    refusal && hint(`No vectors: ${refusal}`),
  );
}

/** @param {Model} model */
function listPrompts({ text }) {
  const names = Object.keys(text?.prompts ?? {}).filter((name) => text?.prompts[name]);
  return [
    h("option", { value: "" }, "none"),
    names.map((name) =>
      h("option", { value: name, selected: name === text?.default_prompt }, name),
    ),
  ];
}
