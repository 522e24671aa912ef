// A line chart of the last minutes.

import { box, card, tinted } from "./dom.js";

export const POINTS = 120;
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
    const last = values.at(-1) ?? null;
    return tinted(`series${number}`, `● ${name} ${last === null ? "–" : format(last)}`);
  });
  const times = [
    svg("text", { x: LEFT, y: HEIGHT - 4 }, "2 min ago"),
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
