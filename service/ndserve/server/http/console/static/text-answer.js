// Shows what a model made of texts: their likeness, classes or ranking, or the graph's outputs.

import { flatten } from "./arrays.js";
import { classColumns, ranking, showClasses } from "./classes.js";
import { showLikeness } from "./likeness.js";
import { showPrediction } from "./prediction.js";
import { markColumn } from "./saving.js";
import { showValues, valueColumns } from "./values.js";

/** @type {(model: Model, task: string, texts: string[], answer: Answer) => Shown} */
export function showTextAnswer(model, task, texts, answer) {
  if (task === "rerank") return showRanking(texts, answer);
  const { content, results } = showRows(model, task, texts, answer);
  const first = { headings: ["text"], count: texts.length, rowAt: (row = 0) => [texts[row]] };
  const marks = markColumn("truncated", answer.truncated, texts.length);
  return { content, results: [first, ...results, ...marks] };
}

/** @type {(model: Model, task: string, texts: string[], answer: Answer) => Shown} */
function showRows(model, task, texts, answer) {
  if (task === "predict") return showPrediction(model, answer, null, texts);
  if (task === "classify") {
    const content = showClasses("Classes", answer.classes, true, texts);
    return { content, results: [classColumns(answer.classes)] };
  }
  const vectors = flatten(answer.embeddings);
  return {
    content: [showLikeness(vectors, texts), showValues("embeddings", vectors, texts.length < 2)],
    results: [valueColumns("embedding", vectors)],
  };
}

/** @type {(texts: string[], answer: Answer) => Shown} */
function showRanking(texts, { results, truncated }) {
  const ranked = results.map(({ index, relevance_score: score }) => ({
    index,
    label: texts[index],
    score,
  }));
  const columns = {
    headings: ["index", "text", "relevance_score"],
    count: ranked.length,
    rowAt: (row = 0) => Object.values(ranked[row]),
  };
  const places = truncated?.map((row) => ranked.findIndex(({ index }) => index === row));
  const marks = markColumn("truncated", places, ranked.length);
  return { content: ranking(ranked, true), results: [columns, ...marks] };
}
