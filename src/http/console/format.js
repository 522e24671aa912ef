// Numbers as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/**
 * @param {number} value
 * @param {string[]} units Each is a thousand times the one before.
 */
function scaled(value, units) {
  const step = Math.min(
    Math.max(Math.floor(Math.log10(Number(value.toPrecision(3))) / 3), 0),
    units.length - 1,
  );
  return SHORT.format(value / 1000 ** step) + units[step];
}

/** @param {number} value */
export const short = (value) => scaled(value, ["", "k", "M", "G"]);

/** @param {number} value */
export const bytes = (value) => scaled(value, [" B", " kB", " MB", " GB", " TB"]);

/** @param {number} value */
export const micros = (value) => scaled(value, [" µs", " ms", " s"]);

/** @param {number} ms Since 1970. The result is in the browser's time zone. */
export function localTime(ms) {
  const date = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return ms >= 0 && date.getTime() ? date.toISOString().replace("T", " ").slice(0, -1) : "none";
}

/** @type {[number, string][]} */
const TIME_UNITS = [
  [86_400_000, "d"],
  [3_600_000, "h"],
  [60_000, "min"],
  [1000, "s"],
];

/** @param {number} ms */
export function duration(ms) {
  const [size, unit] = TIME_UNITS.find(([size]) => ms >= (size > 1000 ? 2 * size : size)) ?? [
    1,
    "ms",
  ];
  return `${count(Math.floor(ms / size))} ${unit}`;
}

/**
 * @param {number} value
 * @param {string} noun
 */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/**
 * Null if any part is unknown.
 * @param {(number | null)[]} values
 */
export const sum = (values) =>
  values.reduce((total, it) => (total === null || it === null ? null : total + it), 0);
