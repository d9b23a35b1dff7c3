// Takes texts, one on each line, with a query or a prompt where the model has a use for one.

import { json, modelUrl } from "./api.js";
import { button, field, h, hint } from "./dom.js";

export function textSource(model, submit) {
  const can = (task) => model.tasks.includes(task);
  const box = h("textarea", { id: "texts", rows: 6, dir: "auto" });
  const query = h("input", { dir: "auto" });
  const prompts = Object.keys(model.text.prompts).filter((name) => model.text.prompts[name]);
  const prompt = h(
    "select",
    {},
    h("option", { value: "" }, "none"),
    prompts.map((name) =>
      h("option", { value: name, selected: name === model.text.default_prompt }, name),
    ),
  );
  const hasPrompts = prompts.length > 0 && (can("embed") || can("rerank"));

  function given() {
    const texts = box.value.split("\n").filter((line) => line.trim());
    if (!texts.length) throw new Error("There are no texts.");
    return [{ texts, first: query.value, prompt: hasPrompts ? prompt.value : undefined }];
  }
  async function sampled() {
    const rows = (await json(modelUrl(model, "sample"))).inputs.map((row) => [row].flat());
    box.value = rows.map((row) => row.at(-1)).join("\n");
    query.value = rows[0].at(-2) ?? "";
    return given();
  }
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(given);
  const hasTask = ["embed", "rerank", "classify"].some(can);
  return h(
    "div",
    { class: "stack", onkeydown },
    !can("embed") && field(can("rerank") ? "Query" : "First of each pair, if any", query),
    h(
      "div",
      { class: "array-field" },
      h("label", { for: box.id }, h("strong", {}, "Texts"), ", one on each line"),
      box,
    ),
    h(
      "div",
      { class: "row" },
      button("Run", () => submit(given), { class: "primary" }),
      button("Run a sample", () => submit(sampled)),
      hasPrompts && field("Prompt", prompt),
    ),
    !hasTask && model.refusals.embed && hint(`No vectors: ${model.refusals.embed}`),
  );
}
