// A model's live request rate, latency and batch size, above its load test.

import { BASE, send } from "./api.js";
import { chart } from "./chart.js";
import { card, fill, h, hint, refill, warning } from "./dom.js";
import { count, counted, figure } from "./format.js";
import { loadTestCard } from "./load-test.js";
import { ratesBetween, readCounters } from "./metrics.js";
import { poll } from "./tasks.js";

/** @import { Counters, Rates } from "./metrics.js" */
/** @typedef {{ time: number, rates?: Rates }} Moment One with no rates is a gap in the charts. */

const WINDOW_SECONDS = 60;
// A mean over a longer time, such as while the tab was hidden, is not the rate of this moment.
const LONGEST_STEP_SECONDS = 15;
/** @type {import("./chart.js").Tick[]} */
const TICKS = [
  [0, "−60 s"],
  [0.5, "−30 s"],
  [1, "now"],
];

/** @type {(model: Pick<Model, "name">, signal: AbortSignal) => HTMLElement} */
export function trafficView({ name }, signal) {
  const charts = h("div", { class: "charts" }, liveCharts([], 0));
  const totals = h("div", {});
  /** @type {Moment[]} */
  let history = [];
  /** @type {{ time: number, counters?: Counters }} */
  let last = { time: 0 };

  async function read() {
    try {
      // Polling the list of models asks for the key, and stops asking if it is turned down.
      const options = { accept: "text/plain", ask: false, brief: true, signal };
      const response = await send(new URL("metrics", BASE), options);
      const counters = readCounters(await response.text(), name);
      refill(totals, summary(counters));
      return counters;
    } catch (error) {
      refill(totals, warning("There are no live figures. ", /** @type {Error} */ (error).message));
    }
  }

  async function update() {
    const counters = await read();
    const now = Date.now() / 1000;
    const seconds = now - last.time;
    const before = seconds <= LONGEST_STEP_SECONDS ? last.counters : undefined;
    history.push({
      time: now,
      rates: before && counters && ratesBetween(before, counters, seconds),
    });
    history = history.filter(({ time }) => now - time <= WINDOW_SECONDS);
    last = { time: now, counters };
    fill(charts, liveCharts(history, now));
  }

  poll(update, signal);
  return h("div", { class: "stack" }, card("Live", charts, totals), loadTestCard(name));
}

/** @param {Counters} counters */
function summary({ requests, failed }) {
  const answered = `${counted(requests, "request")} since the server started`;
  return hint(`${answered}, of which ${count(failed)} failed. All versions and workers count.`);
}

/** @type {(history: Moment[], now: number) => Content} */
function liveCharts(history, now) {
  /** @type {(name: string, key: keyof Rates) => import("./chart.js").Series} */
  const line = (name, key) => ({
    name,
    points: history.map(({ time, rates }) => [
      1 - (now - time) / WINDOW_SECONDS,
      rates?.[key] ?? NaN,
    ]),
  });
  return Object.entries({
    "Requests a second": [line("all", "rate"), line("failed", "failures")],
    "Latency, ms": [line("mean", "meanMs"), line("p99, estimated", "p99Ms")],
    "Rows in a batch": [line("mean", "batchRows")],
  }).map(([title, series]) =>
    chart({ title, headline: figure(series[0].points.at(-1)?.[1]), series, ticks: TICKS }),
  );
}
