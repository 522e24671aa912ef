// One record's page, which a link can lead to.

import { get, path, reason } from "./api.js";
import { box, card, figure, h, link, note, show, tinted } from "./dom.js";
import { count, localTime } from "./format.js";
import { labelled, select } from "./forms.js";
import { param, remember } from "./place.js";
import { drawField, drawHeaders, VIEWS } from "./values.js";

/**
 * Chooses how keys or values are shown.
 * @param {"key" | "value"} part
 * @param {() => void} redraw
 */
export function viewInput(part, redraw) {
  const [name, input] = [`${part}s`, select(VIEWS)];
  input.value = Object.hasOwn(VIEWS, param(name)) ? param(name) : "text";
  input.onchange = () => {
    remember({ [name]: input.value });
    redraw();
  };
  return labelled(`Show ${name} as`, input);
}

/**
 * @param {import("./main.js").Page} page
 * @param {string} topic
 * @param {string} partition
 * @param {string} offset
 */
export async function recordPage({ main, signal }, topic, partition, offset) {
  main.append(h("h1", {}, link("topics", topic), ` · partition ${partition} · offset ${offset}`));
  const isolation = param("uncommitted") ? "?isolation=read_uncommitted" : "";
  /** @type {import("./values.js").StoredRecord} */
  let record;
  try {
    record = await get(path`topics/${topic}/records/${partition}/${offset}` + isolation, signal);
  } catch (error) {
    return main.append(tinted("bad", reason(error)));
  }
  const [key, value] = [box("key"), box("value")];
  function draw() {
    show(key, ...drawField(record.key, param("keys"), "no key"));
    show(value, ...drawField(record.value, param("values"), "tombstone"));
  }
  draw();
  const around = path`#/topics/${topic}?partition=${partition}&from=offset&offset=${offset}`;
  main.append(
    box(
      "row wide",
      figure("Time", localTime(record.ts_ms)),
      figure("Bytes in the value", count(record.value?.size ?? 0)),
    ),
    box(
      "controls",
      viewInput("key", draw),
      viewInput("value", draw),
      h("a", { href: around }, "Read on from here"),
    ),
    card("Key", key),
    card("Value", value),
    card("Headers", ...(record.header_count > 0 ? drawHeaders(record) : [note("None.")])),
  );
}
