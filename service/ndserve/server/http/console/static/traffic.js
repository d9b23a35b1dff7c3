// A model's live request rate, latency and batch size, above its load test.

import { BASE, send } from "./api.js";
import { chart } from "./chart.js";
import { card, fill, h, hint, problem } from "./dom.js";
import { count, counted, figure } from "./format.js";
import { loadTestCard } from "./load-test.js";
import { ratesBetween, readCounters } from "./metrics.js";
import { poll } from "./tasks.js";

const WINDOW_SECONDS = 60;
const TICKS = [
  [0, "−60 s"],
  [0.5, "−30 s"],
  [1, "now"],
];

export function trafficView(model, signal) {
  const charts = h("div", { class: "charts" }, liveCharts([], 0));
  const totals = h("div", {});
  let history = [];
  let last = null;

  async function read() {
    try {
      // Polling the list of models asks for the key, and stops asking if it is turned down.
      const response = await send(new URL("metrics", BASE), {
        accept: "text/plain",
        ask: false,
        signal,
      });
      const now = performance.now() / 1000;
      const counters = readCounters(await response.text(), model.name);
      if (last)
        history.push({ time: now, ...ratesBetween(last.counters, counters, now - last.time) });
      history = history.filter(({ time }) => now - time <= WINDOW_SECONDS);
      last = { counters, time: now };
      fill(charts, liveCharts(history, now));
      const answered = `${counted(counters.requests, "request")} since the server started`;
      fill(
        totals,
        hint(
          `${answered}, of which ${count(counters.failed)} failed. All versions and workers count.`,
        ),
      );
    } catch (error) {
      if (totals.textContent !== error.message) fill(totals, problem(error.message));
    }
  }
  poll(read, signal);
  return h("div", { class: "stack" }, card("Live", charts, totals), loadTestCard(model, signal));
}

function liveCharts(history, now) {
  function live(title, lines) {
    const series = Object.entries(lines).map(([key, name]) => ({
      name,
      points: history.map((moment) => [1 - (now - moment.time) / WINDOW_SECONDS, moment[key]]),
    }));
    return chart({ title, headline: figure(series[0].points.at(-1)?.[1]), series, ticks: TICKS });
  }
  return [
    live("Requests a second", { rate: "all", failures: "failed" }),
    live("Latency, ms", { meanMs: "mean", p99Ms: "p99, estimated" }),
    live("Rows in a batch", { batchRows: "mean" }),
  ];
}
