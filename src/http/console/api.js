// The broker's HTTP API, as the console calls it.

const READ_TIMEOUT_MS = 15_000;
/** Longer than the broker waits for a change. */
const CHANGE_TIMEOUT_MS = 60_000;

/** Without a login that was typed into the address, which `fetch` refuses. */
export const BASE = location.origin + location.pathname;

/**
 * A path, with each name in it escaped.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} names
 */
export function path(parts, ...names) {
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/**
 * @param {Response} response
 * @param {string} text
 */
function foreignReply({ status }, text) {
  const title = /<title>([^<]{1,200})/i.exec(text)?.[1].trim();
  return `Something other than the broker, such as a proxy, answered with HTTP ${status}${title ? `: ${title}` : ""}.`;
}

/**
 * @param {string} url
 * @param {RequestInit} options
 * @param {number} timeoutMs
 * @param {string} ifSilent
 * @returns {Promise<any>}
 */
async function call(url, options, timeoutMs, ifSilent = "The broker does not answer.") {
  const dots = url.split(/[/?]/).find((it) => it === "." || it === "..");
  if (dots)
    throw new Error(
      `A browser cannot send the name "${dots}". No topic may have it. For a group, use the command line.`,
    );
  const signals = [AbortSignal.timeout(timeoutMs), options.signal ?? []].flat();
  let response, text, body;
  try {
    response = await fetch(new URL(url, BASE), { ...options, signal: AbortSignal.any(signals) });
    text = await response.text();
  } catch {
    throw new Error(ifSilent);
  }
  try {
    body = JSON.parse(text);
  } catch {
    throw new Error(foreignReply(response, text));
  }
  if (!response.ok) throw new Error(body?.detail ?? foreignReply(response, text));
  return body;
}

/**
 * @param {string} url
 * @param {AbortSignal} signal
 */
export const get = (url, signal, timeoutMs = READ_TIMEOUT_MS) => call(url, { signal }, timeoutMs);

/**
 * A POST that changes nothing.
 * @param {string} url
 * @param {object} body
 * @param {AbortSignal} [signal]
 */
export const ask = (url, body, signal) =>
  call(url, { method: "POST", body: JSON.stringify(body), signal }, CHANGE_TIMEOUT_MS);

/**
 * @param {"POST" | "DELETE"} method
 * @param {string} url
 * @param {object} [body]
 */
export const change = (method, url, body) =>
  call(
    url,
    { method, body: JSON.stringify(body) },
    CHANGE_TIMEOUT_MS,
    "The broker did not answer. It may or may not have made the change.",
  );

/** @param {number} ms */
export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

/** @param {unknown} error */
export const reason = (error) => /** @type {Error} */ (error).message;
