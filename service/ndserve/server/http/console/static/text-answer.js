// Shows what a model made of texts: vectors, classes, ranked documents, or the graph's outputs.

import { flattened } from "./arrays.js";
import { h, hint } from "./dom.js";
import { count, shape } from "./format.js";
import { prediction, ranking, values } from "./prediction.js";

const [MOST_TEXTS, MOST_CHARACTERS] = [50, 200];

export function textAnswer(model, { action, inputs: [{ texts }] }, answer) {
  const excerpt = (row) => texts[row].slice(0, MOST_CHARACTERS);
  const views = {
    embed: () => [
      h("p", {}, h("strong", {}, "embeddings"), ` ${shape(answer.embeddings.shape)}`),
      values("embeddings", flattened(answer.embeddings)),
    ],
    classify: () =>
      answer.classes.slice(0, MOST_TEXTS).map((row, n) => [hint(excerpt(n)), ranking(row, true)]),
    rerank: () =>
      ranking(
        answer.results
          .slice(0, MOST_TEXTS)
          .map(({ index, relevance_score: score }) => ({ label: excerpt(index), score })),
        true,
      ),
    predict: () => prediction(model, answer).content,
  };
  const isPart = texts.length > MOST_TEXTS && ["classify", "rerank"].includes(action);
  return [
    answer.truncated &&
      h(
        "p",
        { class: "warning" },
        `Cut to ${count(model.text.max_tokens)} tokens: row ${answer.truncated.join(", ")}`,
      ),
    views[action](),
    isPart && hint(`${MOST_TEXTS} of ${count(texts.length)} texts`),
  ];
}
