// Reads one model's counters from /metrics, and turns two readings into rates.

/**
 * @typedef {"requests" | "failed" | "seconds" | "rows" | "batches"} Total
 * @typedef {Record<Total, number> & { buckets: Map<number, number> }} Counters
 * @typedef {Record<"rate" | "failures" | "meanMs" | "p99Ms" | "batchRows", number>} Rates
 * @typedef {[bound: number, total: number]} Bucket
 */

const SAMPLE = /^ndserve_(\w+)\{(.*)\} (\S+)$/;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/gs;
// Other routes, such as the metadata that this page asks for, do not run the model.
const RUNS = new Set("predict classify detect embed rerank infer grpc explain backward".split(" "));

/** @type {(text: string, model: string) => Counters} */
export function readCounters(text, model) {
  const counters = { requests: 0, failed: 0, seconds: 0, rows: 0, batches: 0, buckets: new Map() };
  for (const { name, labels, value } of samples(text)) {
    if (labels.model !== model || (labels.route && !RUNS.has(labels.route))) continue;
    if (name === "requests_total") {
      counters.requests += value;
      if (Number(labels.code) >= 400) counters.failed += value;
    } else if (name === "request_seconds_bucket") {
      const bound = labels.le === "+Inf" ? Infinity : Number(labels.le);
      counters.buckets.set(bound, (counters.buckets.get(bound) ?? 0) + value);
    } else if (name === "request_seconds_sum") counters.seconds += value;
    else if (name === "batch_rows_sum") counters.rows += value;
    else if (name === "batch_rows_count") counters.batches += value;
  }
  return counters;
}

/**
 * What happened between two readings. A figure that does not exist is NaN.
 * @type {(before: Counters, after: Counters, seconds: number) => Rates}
 */
export function ratesBetween(before, after, seconds) {
  // Counters that have fallen are those of a server that was started again.
  /** @param {Total} name */
  const rise = (name) => (after.requests < before.requests ? NaN : after[name] - before[name]);
  /** @type {Bucket[]} */
  const buckets = [...after.buckets].map(([bound, total]) => [
    bound,
    total - (before.buckets.get(bound) ?? 0),
  ]);
  return {
    rate: rise("requests") / seconds,
    failures: rise("failed") / seconds,
    meanMs: (1000 * rise("seconds")) / rise("requests"),
    p99Ms: rise("requests") > 0 ? 1000 * quantile(0.99, buckets) : NaN,
    batchRows: rise("rows") / rise("batches"),
  };
}

/**
 * Interpolates within the bucket, as Prometheus's histogram_quantile does.
 * @type {(share: number, buckets: Bucket[]) => number}
 */
function quantile(share, buckets) {
  const sorted = [[0, 0], ...buckets.toSorted(([a], [b]) => a - b)];
  const rank = share * sorted[buckets.length][1];
  const index = sorted.findIndex(([, total]) => total >= rank);
  if (index < 1) return NaN;
  const [[low, below], [high, within]] = sorted.slice(index - 1);
  return high === Infinity ? low : low + ((high - low) * (rank - below)) / (within - below);
}

/**
 * @param {string} text
 * @returns {Generator<{ name: string, labels: Record<string, string>, value: number }>}
 */
function* samples(text) {
  /** @param {string} value */
  const unescaped = (value) => value.replace(/\\(.)/g, (_, sign) => (sign === "n" ? "\n" : sign));
  for (const line of text.split("\n")) {
    const [, name, labels, value] = SAMPLE.exec(line) ?? [];
    if (!name) continue;
    const pairs = [...labels.matchAll(LABEL)].map(([, label, given]) => [label, unescaped(given)]);
    yield { name, labels: Object.fromEntries(pairs), value: Number(value) };
  }
}
