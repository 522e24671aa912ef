// Shows a key, a value or a header as it is stored. What the console adds is always a badge.

import { box, h, tinted } from "./dom.js";
import { count } from "./format.js";

/**
 * @typedef {{ size: number, text?: string, base64?: string } | null} Field Perhaps only its start.
 * @typedef {{ partition: number, offset: number, ts_ms: number, key: Field, value: Field,
 *   headers: { key: Field, value: Field }[], header_count: number }} StoredRecord
 */

export const VIEWS = { text: "Text", json: "JSON", hex: "Hex", number: "Number" };
const INDENT_MAX = 32;

/** @param {string} text */
const badge = (text) => tinted("badge", text);

/** @param {NonNullable<Field>} field */
function bytesOf({ text, base64 = "" }) {
  return text === undefined
    ? Uint8Array.from(atob(base64), (it) => it.charCodeAt(0))
    : new TextEncoder().encode(text);
}

/** @param {Uint8Array} bytes */
const hex = (bytes) => Array.from(bytes, (it) => it.toString(16).padStart(2, "0")).join(" ");

/**
 * Changes only the space between tokens, so every digit and every repeated name stays.
 * @param {string} json
 */
function indented(json) {
  try {
    JSON.parse(json);
  } catch {
    return null;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, INDENT_MAX))}`;
  const tokens =
    json.match(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g) ?? [];
  const laidOut = tokens.map((token) => {
    if (token === "{" || token === "[") depth += 1;
    else if (token === "}" || token === "]") {
      depth -= 1;
      return line() + token;
    } else if (token !== ",") return token === ":" ? ": " : token;
    return token + line();
  });
  return laidOut.join("");
}

/**
 * Big-endian, as Kafka's serializers write them.
 * @param {Uint8Array} bytes
 */
function numbers(bytes) {
  const view = new DataView(bytes.buffer);
  /** @type {Record<number, () => Record<string, number | bigint>>} */
  const bySize = {
    1: () => ({ int8: view.getInt8(0) }),
    2: () => ({ int16: view.getInt16(0) }),
    4: () => ({ int32: view.getInt32(0), float: Number(view.getFloat32(0).toPrecision(8)) }),
    8: () => ({ int64: view.getBigInt64(0), double: view.getFloat64(0) }),
  };
  return Object.entries(bySize[bytes.length]?.() ?? {});
}

/**
 * @param {Field} field
 * @param {string} view
 * @param {string} ifNull
 * @returns {import("./dom.js").Child[]}
 */
export function drawField(field, view, ifNull) {
  if (field === null) return [badge(ifNull)];
  if (field.size === 0) return [badge("empty")];
  const bytes = bytesOf(field);
  const rest =
    bytes.length < field.size
      ? [badge(`the first ${count(bytes.length)} of ${count(field.size)} bytes`)]
      : [];
  const found = view === "number" && rest.length === 0 ? numbers(bytes) : [];
  if (found.length > 0)
    return found.flatMap(([type, value]) => [badge(type), h("code", {}, String(value))]);
  if (field.text === undefined || view === "hex")
    return [badge("bytes"), h("code", {}, hex(bytes)), ...rest];
  const json = view === "json" && rest.length === 0 ? indented(field.text) : null;
  return [h("code", {}, json ?? field.text), ...rest];
}

/** @param {StoredRecord} record */
export function drawHeaders({ headers, header_count }) {
  const lines = headers.map(({ key, value }) =>
    box(
      "",
      ...drawField(key, "text", "null"),
      tinted("faint", ": "),
      ...drawField(value, "text", "null"),
    ),
  );
  return header_count > headers.length
    ? [...lines, badge(`${count(header_count - headers.length)} more`)]
    : lines;
}
