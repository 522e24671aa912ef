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
  const step = Math.min(Math.max(Math.floor(Math.log10(value) / 3), 0), units.length - 1);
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
