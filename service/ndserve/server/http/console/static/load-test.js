// Starts a load test on the server, and draws its curve.

import { json, modelUrl } from "./api.js";
import { chart } from "./chart.js";
import { button, card, field, fill, h, hint, table } from "./dom.js";
import { count, figure } from "./format.js";
import { latestIn } from "./tasks.js";

export function loadTestCard(model, life) {
  const levels = h("input", {
    value: "1, 2, 4, 8, 16, 32",
    required: true,
    pattern: "[\\d,\\s]+",
    title: "Whole numbers",
  });
  const duration = h("input", {
    type: "number",
    value: 2,
    min: 0.1,
    max: 60,
    step: "any",
    required: true,
  });
  const result = h("div", { class: "stack", "aria-live": "polite" });
  const show = latestIn(result);
  // The server ends a test whose caller has left.
  const cancel = () => show(() => hint("The test was stopped."));
  const stop = button("Stop", cancel, { hidden: true });
  life.addEventListener("abort", cancel);

  async function run(signal) {
    const order = {
      duration: duration.valueAsNumber,
      concurrency: (levels.value.match(/\d+/g) ?? []).map(Number),
    };
    fill(
      result,
      hint(`Running, for about ${figure(order.duration * order.concurrency.length)} s.`),
    );
    stop.hidden = false;
    try {
      return curve(
        await json(modelUrl(model, "load-test"), {
          body: JSON.stringify(order),
          type: "application/json",
          role: "admin",
          signal,
        }),
      );
    } finally {
      stop.hidden = true;
    }
  }
  function onsubmit(event) {
    event.preventDefault();
    if (stop.hidden) show(run);
  }
  const start = h("button", { class: "primary" }, "Start");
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

function curve({ steps, request }) {
  const across = (index) => (index + 0.5) / steps.length;
  const ticks = steps.map((step, index) => [across(index), String(step.concurrency)]);
  const line = (name, read) => ({
    name,
    points: steps.map((step, index) => [across(index), read(step)]),
  });
  const throughput = [line("successes", (step) => step.throughput)];
  const latency = ["p50", "p99"].map((name) => line(name, (step) => step.latency_ms?.[name]));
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
    hint(`Each request: ${request}`),
    steps.map(
      ({ warning, concurrency }) =>
        warning && h("p", { class: "warning" }, `At ${concurrency}: ${warning}`),
    ),
  ];
}
