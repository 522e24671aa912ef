// The broker's HTTP API, as the console calls it.

/**
 * A path, with each name in it escaped.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} names
 */
export function path(parts, ...names) {
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/**
 * Keeps the digits of a number that JavaScript would round.
 * @param {string} _
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function exact(_, value, context) {
  const raw = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON).rawJSON;
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && raw && context?.source ? raw(context.source) : value;
}

/**
 * @param {string} url
 * @param {RequestInit} options
 * @returns {Promise<any>}
 */
async function call(url, options) {
  const response = await fetch(url, options).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The broker does not answer.");
  });
  const body = JSON.parse(await response.text(), exact);
  if (!response.ok) throw new Error(body.detail);
  return body;
}

/**
 * @param {string} url
 * @param {AbortSignal} signal
 */
export const get = (url, signal) => call(url, { signal });

/**
 * @param {string} url
 * @param {object} body
 */
export const post = (url, body) => call(url, { method: "POST", body: JSON.stringify(body) });

/** @param {number} ms */
export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

/**
 * Refreshes a page until it is left, except while its tab is hidden. A failure shows as a banner.
 * @param {AbortSignal} signal
 * @param {number} everyMs
 * @param {() => Promise<void>} refresh
 */
export async function poll(signal, everyMs, refresh) {
  const banner = /** @type {HTMLElement} */ (document.getElementById("trouble"));
  for (; !signal.aborted; await pause(everyMs)) {
    if (document.hidden) continue;
    const trouble = await refresh().then(
      () => "",
      (error) => error.message,
    );
    if (signal.aborted) break;
    banner.textContent = trouble;
    banner.hidden = !trouble;
  }
}
