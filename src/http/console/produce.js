// Adding a record to a topic.

import { change, path } from "./api.js";
import { h } from "./dom.js";
import { confirmed, form, labelled, numberIn, numberInput, select } from "./forms.js";

const ENCODINGS = { text: "Text", hex: "Hex", base64: "Base64" };

/**
 * @param {string} text
 * @param {string} encoding
 * @returns {[string, string]} As the API takes it, and its encoding there.
 */
function encoded(text, encoding) {
  if (encoding === "text") return [text, encoding];
  const digits = text.replace(/\s/g, "");
  if (encoding === "base64") return [digits, encoding];
  if (!/^[0-9a-f]*$/i.test(digits) || digits.length % 2 > 0)
    throw new Error("Hex is pairs of the digits 0 to 9 and a to f.");
  return [
    btoa(digits.replace(/../g, (it) => String.fromCharCode(Number.parseInt(it, 16)))),
    "base64",
  ];
}

/** @param {string} text */
function parseHeaders(text) {
  return text
    .split("\n")
    .filter((it) => it.trim())
    .map((line) => {
      const colon = line.indexOf(":");
      if (colon < 0) throw new Error(`The header "${line}" needs a colon after its name.`);
      return { key: line.slice(0, colon).trim(), value: line.slice(colon + 1).trim() };
    });
}

/**
 * @param {string} topic
 * @param {() => void} produced
 */
export function produceForm(topic, produced) {
  const [key, keyAs, partition] = [
    h("input", { placeholder: "none" }),
    select(ENCODINGS),
    numberInput("any"),
  ];
  const [value, valueAs] = [
    h("textarea", { rows: 4, spellcheck: false }),
    select({ ...ENCODINGS, tombstone: "A tombstone" }),
  ];
  const headers = h("textarea", { rows: 4, spellcheck: false, placeholder: "name: value" });
  valueAs.onchange = () => {
    value.disabled = valueAs.value === "tombstone";
  };
  async function send() {
    const [keyText, key_encoding] = key.value ? encoded(key.value, keyAs.value) : [null, null];
    const [text, encoding] = value.disabled ? [null, null] : encoded(value.value, valueAs.value);
    const record = {
      key: keyText,
      key_encoding,
      value: text,
      encoding,
      headers: parseHeaders(headers.value),
      partition: numberIn(partition),
    };
    const warning = h("p", {}, "In a compacted topic, it deletes the key's value.");
    if (
      text === null &&
      !(await confirmed(
        `Produce a tombstone for key ${key.value || "(none)"} in topic ${topic}?`,
        "Produce tombstone",
        warning,
      ))
    )
      return "";
    const place = await change("POST", path`topics/${topic}/produce?create=false`, record);
    produced();
    const href = path`#/topics/${topic}/${place.partition}/${place.offset}`;
    return h("a", { href }, `Stored in partition ${place.partition} at offset ${place.offset}.`);
  }
  return form(
    "Produce",
    send,
    labelled("New value", value, "most"),
    labelled("New headers", headers, "grow"),
    h("hr"),
    labelled("New key", key, "grow"),
    labelled("Key is", keyAs),
    labelled("Value is", valueAs),
    labelled("To partition", partition),
  );
}
