// Browsing a partition's records, following its end, and adding one.

import { get, path, pause, post } from "./api.js";
import { box, form, h, labelled, show, table, tinted } from "./dom.js";
import { localTime } from "./format.js";

/**
 * @typedef {{ offset: number, ts_ms: number, key: string | null, key_encoding?: string, value: unknown,
 *   encoding?: string, headers?: { key: string, value: string | null }[] }} Message
 */

const PAGE = 25;
const TAIL_MAX = 100;
const SHOWN_LETTERS = 300;

/**
 * @param {unknown} value
 * @param {string} [encoding]
 */
function field(value, encoding) {
  if (value === null) return tinted("faint", "null");
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const start = h(
    "code",
    {},
    tinted("faint", encoding ? `${encoding} ` : ""),
    text.slice(0, SHOWN_LETTERS),
  );
  return text.length <= SHOWN_LETTERS
    ? start
    : h("details", {}, h("summary", {}, start), h("code", {}, text.slice(SHOWN_LETTERS)));
}

/** @param {Message[]} messages */
function recordTable(messages) {
  const rows = messages.map((it) => [
    it.offset,
    h("time", {}, localTime(it.ts_ms)),
    field(it.key, it.key_encoding),
    field(it.value, it.encoding),
    field((it.headers ?? []).map(({ key, value }) => `${key}: ${value}`).join("\n")),
  ]);
  return table(["Offset", "Time", "Key", "Value", "Headers"], rows, "No records here.");
}

/**
 * @param {string} topic
 * @param {number} partitions
 * @param {AbortSignal} left
 */
export function recordBrowser(topic, partitions, left) {
  const partition = h("input", {
    name: "partition",
    type: "number",
    min: "0",
    max: String(partitions - 1),
    value: "0",
    required: true,
  });
  const offset = h("input", {
    name: "offset",
    type: "number",
    min: "0",
    placeholder: "newest",
    oninput: () => {
      time.value = "";
    },
  });
  const time = h("input", {
    name: "time",
    type: "datetime-local",
    step: "1",
    oninput: () => {
      offset.value = "";
    },
  });
  const live = h("button", { type: "button", name: "live", ariaPressed: "false" }, "Live tail");
  const [next, list] = [h("button", { type: "button", name: "next" }, "Next page"), box("records")];
  let [reading, nextOffset] = [new AbortController(), 0];

  /** Ends the reading under way, and gives the means for another. */
  function restart() {
    reading.abort();
    reading = new AbortController();
    live.ariaPressed = "false";
    const [signal, index] = [AbortSignal.any([left, reading.signal]), partition.value];
    /** @param {Record<string, string | number>} query */
    const consume = (query) => {
      const pairs = Object.entries({ partition: index, limit: PAGE, ...query }).map(
        ([name, value]) => [name, String(value)],
      );
      return get(`${path`topics/${topic}/consume`}?${new URLSearchParams(pairs)}`, signal);
    };
    const lastPage = async () => {
      const { start_offset, high_watermark } = await consume({ offset: "earliest", limit: 1 });
      return Math.max(start_offset, high_watermark - PAGE);
    };
    return { signal, consume, lastPage };
  }

  async function browse() {
    const { signal, consume, lastPage } = restart();
    try {
      const page = await consume(
        time.value
          ? { ts_ms: new Date(time.value).getTime() }
          : { offset: offset.value || (await lastPage()) },
      );
      nextOffset = page.next_offset;
      show(list, recordTable(page.messages));
    } catch (error) {
      if (!signal.aborted) show(list, tinted("bad", /** @type {Error} */ (error).message));
    }
    return "";
  }

  async function follow() {
    const { signal, consume, lastPage } = restart();
    live.ariaPressed = "true";
    /** @type {Message[]} */
    let newest = [];
    for (let from = -1; !signal.aborted; await pause(250)) {
      try {
        const page = await consume({
          offset: from < 0 ? await lastPage() : from,
          limit: TAIL_MAX,
          wait_ms: from < 0 ? 0 : 10_000,
        });
        newest = [...page.messages.reverse(), ...newest].slice(0, TAIL_MAX);
        // It keeps to the end, and skips what it could not show anyway.
        from = Math.max(page.next_offset, page.high_watermark - TAIL_MAX);
        show(list, recordTable(newest));
      } catch (error) {
        if (!signal.aborted) show(list, tinted("bad", /** @type {Error} */ (error).message));
        [from, newest] = [-1, []];
      }
    }
  }

  /** @param {string} start */
  function browseFrom(start) {
    [offset.value, time.value] = [start, ""];
    return browse();
  }

  live.onclick = () => (live.ariaPressed === "true" ? restart() : follow());
  next.onclick = () => browseFrom(String(nextOffset));
  browse();
  const controls = form(
    "Show",
    browse,
    labelled("Partition", partition),
    labelled("From offset", offset),
    labelled("Or from time", time),
  );
  controls.lastChild?.before(next, live);
  return {
    elements: [controls, list],
    /** @param {number} index Shows this partition's newest records, unless a tail is running. */
    reveal(index) {
      if (live.ariaPressed === "true") return;
      partition.value = String(index);
      browseFrom("");
    },
  };
}

/**
 * The value is stored as it is typed.
 * @param {string} topic
 * @param {(partition: number) => void} produced
 */
export function produceForm(topic, produced) {
  const [key, value] = [
    h("input", { name: "key", placeholder: "none" }),
    h("input", { name: "value" }),
  ];
  const partition = h("input", { name: "to", type: "number", min: "0", placeholder: "any" });
  const send = async () => {
    const record = {
      key: key.value || null,
      value: value.value,
      encoding: "text",
      partition: partition.value ? partition.valueAsNumber : null,
    };
    const place = await post(path`topics/${topic}/produce`, record);
    produced(place.partition);
    return `Stored in partition ${place.partition} at offset ${place.offset}.`;
  };
  return form(
    "Produce",
    send,
    labelled("Key", key),
    labelled("Value", value, "grow"),
    labelled("Partition", partition),
  );
}
