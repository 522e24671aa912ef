// Adds up the nodes' last minutes of traffic.

/**
 * @typedef {{ from_ms: number, to_ms: number, produced_records: number, produced_bytes: number,
 *   fetched_bytes: number, produce_latency: number[], active_nodes: number[] }} Point
 */

export const POINTS = 150;
const STEP_MS = 2000;
/** In a longer window the node was stopped, and its mean would hide that. */
const WINDOW_MAX_MS = 6000;

/** @param {number[][]} histograms */
export function added(histograms) {
  const length = Math.max(0, ...histograms.map((it) => it.length));
  return Array.from({ length }, (_, at) => histograms.reduce((sum, it) => sum + (it[at] ?? 0), 0));
}

/**
 * In microseconds, estimated within a bucket that spans a factor of two. Null without requests.
 * @param {number[]} counts
 * @param {number} share
 */
export function percentile(counts, share) {
  let rank = counts.reduce((sum, count) => sum + count, 0) * share;
  for (const [at, count] of counts.entries()) {
    if (count > 0 && rank <= count) return 2 ** (at - 1 + rank / count);
    rank -= count;
  }
  return null;
}

/** @param {Point[]} points One from each node. */
function total(points) {
  /** @param {"produced_records" | "produced_bytes" | "fetched_bytes"} name */
  const rate = (name) =>
    points.reduce((sum, it) => sum + (it[name] * 1000) / (it.to_ms - it.from_ms), 0);
  const latencies = added(points.map((it) => it.produce_latency));
  return {
    records: rate("produced_records"),
    produced: rate("produced_bytes"),
    fetched: rate("fetched_bytes"),
    p50: percentile(latencies, 0.5),
    p99: percentile(latencies, 0.99),
  };
}

export class TrafficHistory {
  /** @type {Map<number, { aheadMs: number, points: Point[] }>} */
  #nodes = new Map();

  /**
   * Keeps the earlier points of a node that has restarted.
   * @param {number} node
   * @param {import("./activity.js").Reading} reading
   */
  add(node, { ts_ms, history }) {
    const first = history[0]?.from_ms ?? Number.POSITIVE_INFINITY;
    const known = this.#nodes.get(node);
    const earlier = known?.points.filter((it) => it.to_ms <= first) ?? [];
    // Clocks differ. An estimate is kept while it holds, so that the lines stand still.
    const aheadMs = ts_ms - Date.now();
    const isSteady = known && Math.abs(known.aheadMs - aheadMs) < STEP_MS;
    this.#nodes.set(node, {
      aheadMs: isSteady ? known.aheadMs : aheadMs,
      points: [...earlier, ...history].slice(-POINTS),
    });
  }

  /** Oldest first. Null where an active node's part is unknown. */
  totals() {
    const last = Math.floor(Date.now() / STEP_MS - 1) * STEP_MS;
    return Array.from({ length: POINTS }, (_, at) => {
      /** @type {Map<number, Point>} */
      const found = new Map();
      for (const [node, { aheadMs, points }] of this.#nodes) {
        const time = last - (POINTS - 1 - at) * STEP_MS + aheadMs;
        const point = points.find((it) => it.from_ms <= time && time < it.to_ms);
        if (point && point.to_ms - point.from_ms <= WINDOW_MAX_MS) found.set(node, point);
      }
      const points = [...found.values()];
      const isWhole = points.every((it) => it.active_nodes.every((node) => found.has(node)));
      return points.length > 0 && isWhole ? total(points) : null;
    });
  }
}
