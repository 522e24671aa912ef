// A line chart of the last minutes, and a histogram of latencies.

import { box, card, tinted } from "./dom.js";
import { count, counted, micros } from "./format.js";
import { POINTS, percentile } from "./history.js";

/** The newest points may still lack a node's part. */
const RECENT_POINTS = 3;
const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [360, 150, 58, 8, 130];

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {number} most */
function roundTop(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 2)));
  return unit * ([2, 4, 6, 10].find((step) => step * unit >= most) ?? 10);
}

/**
 * @param {string} title
 * @param {(value: number) => string} format
 * @param {Record<string, (number | null)[]>} series Oldest first. A null leaves a gap.
 */
export function chart(title, format, series) {
  const top = roundTop(Math.max(0, ...Object.values(series).flat().map(Number)));
  /** @param {number} value */
  const y = (value) => BOTTOM - (value / top) * (BOTTOM - TOP);
  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const lines = Object.values(series).map((values, number) => {
    const steps = values.map((value, at) => {
      const x = WIDTH - 2 - ((values.length - 1 - at) / POINTS) * (WIDTH - LEFT);
      return value === null
        ? ""
        : `${(values[at - 1] ?? null) === null ? "M" : "L"}${x} ${y(value)}h0`;
    });
    return svg("path", { d: steps.join(""), class: `series${number}` });
  });
  const legend = Object.entries(series).map(([name, values], number) => {
    const last = values.slice(-RECENT_POINTS).findLast((it) => it !== null) ?? null;
    return tinted(`series${number}`, `● ${name} ${last === null ? "–" : format(last)}`);
  });
  const times = [
    svg("text", { x: LEFT, y: HEIGHT - 4 }, "5 min ago"),
    svg("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
  ];
  const frame = {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    class: "chart",
    role: "img",
    "aria-label": title,
  };
  return card(title, svg("svg", frame, ...grid, ...times, ...lines), box("legend", ...legend));
}

/**
 * @param {string} title
 * @param {number[]} counts Bucket n ends at 2^n microseconds.
 */
export function histogram(title, counts) {
  const [most, width] = [Math.max(1, ...counts), WIDTH / counts.length];
  const bars = counts.map((value, at) => {
    // A rare latency matters, so its bar stays visible.
    const height = value > 0 ? Math.max((value / most) * (BOTTOM - TOP), 2) : 0;
    const tip = svg("title", {}, `${count(value)} up to ${micros(2 ** at)}`);
    return svg("rect", { x: at * width, y: BOTTOM - height, width: width - 1, height }, tip);
  });
  const marks = [10, 1000, 100_000].map((it) =>
    svg(
      "text",
      { x: (Math.log2(it) + 1) * width, y: HEIGHT - 2, "text-anchor": "middle" },
      micros(it),
    ),
  );
  const axis = svg("line", { x1: 0, x2: WIDTH, y1: BOTTOM, y2: BOTTOM });
  const frame = {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    class: "chart histogram",
    role: "img",
    "aria-label": title,
  };
  const [p50, p99] = [0.5, 0.99].map((it) => percentile(counts, it));
  const total = counted(
    counts.reduce((a, b) => a + b, 0),
    "request",
  );
  const summary = p50 && p99 ? `p50 ${micros(p50)} · p99 ${micros(p99)}` : "";
  return box(
    "stage",
    tinted("", title),
    svg("svg", frame, axis, ...bars, ...marks),
    box("faint", total),
    box("faint", summary),
  );
}
