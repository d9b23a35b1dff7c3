// Starts a load test on the server, and draws its curve.

import { json, modelUrl } from "./api.js";
import { chart } from "./chart.js";
import { button, card, field, fill, h, hint, table, warning } from "./dom.js";
import { count, figure } from "./format.js";
import { here } from "./place.js";
import { latestIn } from "./tasks.js";

/**
 * @typedef {object} Step
 * @property {number} concurrency
 * @property {number} throughput
 * @property {{ p50: number, p99: number } | null} latency_ms
 * @property {Record<string, number>} failures
 * @property {string | null} warning
 */

/** @type {Map<string, HTMLElement>} */
const cards = new Map();

/**
 * Each model keeps its card, so a test runs on, and its result stays, while another is shown.
 * @param {string} name
 */
export function loadTestCard(name) {
  const kept = cards.get(name) ?? makeCard(name);
  cards.set(name, kept);
  return kept;
}

/** @param {string} name */
function makeCard(name) {
  // The server states the allowed ranges when it refuses a test.
  const levels = h("input", {
    value: "1, 2, 4, 8, 16, 32",
    required: true,
    pattern: "[\\d,\\s]+",
    title: "Whole numbers, such as 1, 4, 16",
  });
  const duration = h("input", { type: "number", value: 2, step: "any", required: true });
  const result = h("div", { class: "stack", "aria-live": "polite" });
  const show = latestIn(result);
  const start = h("button", { class: "primary" }, "Start");
  // The server ends a test whose caller has left.
  const stop = button("Stop", () => show(() => hint("The test was stopped.")), { hidden: true });

  /** @param {AbortSignal} signal */
  async function run(signal) {
    const concurrency = (levels.value.match(/\d+/g) ?? []).map(Number);
    const body = JSON.stringify({ duration: duration.valueAsNumber, concurrency });
    const url = modelUrl({ name, picked: here().version }, "load-test");
    const seconds = duration.valueAsNumber * concurrency.length;
    fill(result, hint(`Running, for about ${figure(seconds)} s.`));
    swap(start, stop);
    try {
      return curve(await json(url, { body, type: "application/json", role: "admin", signal }));
    } finally {
      swap(stop, start);
    }
  }
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    if (stop.hidden) show(run);
  }
  return card(
    "Load test",
    hint(
      "The server sends itself the model's sample, which slows its other callers. It must have been started as ",
      h("code", {}, "ndserve serve --load-test"),
      ".",
    ),
    h(
      "form",
      { class: "row", onsubmit },
      field("Connections", levels),
      field("Seconds each", duration),
      start,
      stop,
    ),
    result,
  );
}

/**
 * Shows one button in the place of another, whose focus it takes over.
 * @type {(leaving: HTMLElement, coming: HTMLElement) => void}
 */
function swap(leaving, coming) {
  coming.hidden = false;
  if (document.activeElement === leaving) coming.focus({ preventScroll: true });
  leaving.hidden = true;
}

/** @param {{ version: string, request: string, steps: Step[] }} answer */
function curve({ version, request, steps }) {
  /** @param {number} index */
  const across = (index) => (index + 0.5) / steps.length;
  /** @type {import("./chart.js").Tick[]} */
  const ticks = steps.map((step, index) => [across(index), String(step.concurrency)]);
  /** @type {(name: string, read: (step: Step) => number | undefined) => import("./chart.js").Series} */
  const line = (name, read) => ({
    name,
    points: steps.map((step, index) => [across(index), read(step) ?? NaN]),
  });
  const throughput = [line("successes", (step) => step.throughput)];
  const latency = [
    line("p50", (step) => step.latency_ms?.p50),
    line("p99", (step) => step.latency_ms?.p99),
  ];
  const rows = steps.map((step) => [
    count(step.concurrency),
    ...[step.throughput, step.latency_ms?.p50, step.latency_ms?.p99].map(figure),
    Object.entries(step.failures)
      .map(([cause, number]) => `${count(number)} (${cause})`)
      .join(", ") || "0",
  ]);
  return [
    h(
      "div",
      { class: "charts" },
      chart({ title: "Requests a second, by connections", series: throughput, ticks }),
      chart({ title: "Latency in ms, by connections", series: latency, ticks }),
    ),
    table("Load test", ["Connections", "Requests/s", "p50 ms", "p99 ms", "Failed"], rows),
    hint(`This test of version ${version} ended at ${new Date().toLocaleTimeString()}.`),
    hint(`Each request: ${request}`),
    steps.map((step) => step.warning && warning(`At ${step.concurrency}: ${step.warning}`)),
  ];
}
