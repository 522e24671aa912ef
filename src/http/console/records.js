// Browsing, searching and following a topic's records.

import { path, reason } from "./api.js";
import { box, button, h, note, show, table, tinted } from "./dom.js";
import { count, counted, localTime } from "./format.js";
import { labelled, numberIn, numberInput, positionInput, select } from "./forms.js";
import { param, remember } from "./place.js";
import { viewInput } from "./record.js";
import { follow, PAGE, readPage } from "./search.js";
import { drawField, drawHeaders } from "./values.js";

/**
 * @typedef {import("./search.js").Found} Found
 * @typedef {import("./search.js").Start} Start
 */

const COLUMNS = ["Record", "Time", "Key", "Value", "Headers"].map((title) => ({ title }));
const FILTERS = {
  key: "Key",
  text: "Text",
  header: "Header",
  header_value: "Header's value",
  field: "JSON field",
  field_value: "Field's value",
};

/**
 * @param {string} topic
 * @param {import("./values.js").StoredRecord[]} records
 */
function recordTable(topic, records) {
  const kept = new URLSearchParams(
    ["keys", "values", "uncommitted"].filter(param).map((it) => [it, param(it)]),
  );
  const rows = records.map((it) => [
    h(
      "a",
      {
        href:
          path`#/topics/${topic}/${it.partition}/${it.offset}` + (kept.size > 0 ? `?${kept}` : ""),
        title: "Partition and offset",
      },
      `${it.partition}@${it.offset}`,
    ),
    h("time", {}, localTime(it.ts_ms)),
    box("key", ...drawField(it.key, param("keys"), "no key")),
    box("value", ...drawField(it.value, param("values"), "tombstone")),
    box("headers", ...drawHeaders(it)),
  ]);
  return table(COLUMNS, rows);
}

/** The form's controls, which the address mirrors. */
function searchControls() {
  const [position, partition] = [
    positionInput("From", { latest: "The newest", earliest: "The oldest" }),
    numberInput("all"),
  ];
  const filters = Object.fromEntries(
    Object.keys(FILTERS).map((name) => [
      name,
      h("input", { placeholder: { field: "user.id", text: "case matters" }[name] ?? "" }),
    ]),
  );
  const keyPlace = select({ "": "Its own partition", all: "Every partition" });
  const isolation = select({ "": "Committed", yes: "Also open and aborted" });
  const all = {
    partition,
    ...position.controls,
    ...filters,
    key_in: keyPlace,
    uncommitted: isolation,
  };
  for (const [name, control] of Object.entries(all)) control.value = param(name) || control.value;
  position.update();
  const given = () => Object.entries(filters).filter(([, it]) => it.value);
  const more = box(
    "controls",
    ...Object.entries(FILTERS)
      .slice(2)
      .map(([name, title]) => labelled(title, filters[name])),
    labelled("Look for the key in", keyPlace),
    labelled("Transactions", isolation),
  );
  const isUsed = ["header", "field", "uncommitted", "key_in"].some(param);
  return {
    all,
    position,
    main: [
      labelled("Partition", partition),
      ...position.elements,
      labelled("Key", filters.key),
      labelled("Text", filters.text, "grow"),
    ],
    more: h("details", { open: isUsed }, h("summary", {}, "More filters"), more),
    params: () => Object.fromEntries(Object.entries(all).map(([name, it]) => [name, it.value])),
    /** Whether only the key's own partition is searched. */
    isByKey: () => Boolean(filters.key.value) && !keyPlace.value && !partition.value,
    read: () => ({
      isFiltered: given().length > 0,
      query: {
        ...Object.fromEntries(given().map(([name, it]) => [name, it.value])),
        partition: numberIn(partition),
        all_partitions: Boolean(keyPlace.value),
        read_uncommitted: Boolean(isolation.value),
      },
    }),
  };
}

/** @param {Found} found */
function unreadPartitions({ unavailable }) {
  const [all, [first]] = [Object.keys(unavailable), Object.values(unavailable)];
  const names = `${all.slice(0, 20).join(", ")}${all.length > 20 ? ` and ${count(all.length - 20)} more` : ""}`;
  return first
    ? h(
        "p",
        { className: "bad" },
        `${all.length > 1 ? "Partitions" : "Partition"} ${names} could not be read. The cause${all.length > 1 ? " for the first" : ""}: ${first}.`,
      )
    : "";
}

/**
 * @param {import("./topic.js").Topic} described
 * @param {AbortSignal} left
 */
export function recordBrowser({ topic, partition_count }, left) {
  const [controls, status, rows] = [searchControls(), h("output"), box("records")];
  const [older, newer] = [button("Older", () => turn(true)), button("Newer", () => turn(false))];
  const stop = Object.assign(
    button("Stop", () => reading.abort()),
    { hidden: true },
  );
  const live = button("Live tail", () => (live.ariaPressed === "true" ? endTail() : tail()));
  let [reading, partitions, asked, isNewestFirst] = [
    new AbortController(),
    partition_count,
    controls.read(),
    true,
  ];
  /** @type {Found | null} */
  let found = null;

  function draw() {
    [older.disabled, newer.disabled] = [!found?.hasOlder, !found];
    const records = found && (isNewestFirst ? found.records.toReversed() : found.records);
    show(
      rows,
      found ? unreadPartitions(found) : "",
      records?.length ? recordTable(topic, records) : "",
    );
  }

  /** Ends the reading under way, and prepares another. */
  function restart(isLive = false) {
    reading.abort();
    reading = new AbortController();
    [live.ariaPressed, stop.hidden] = [String(isLive), true];
    return { topic, ...asked, signal: AbortSignal.any([left, reading.signal]) };
  }

  /** @param {Start} start */
  async function load(start) {
    const [search, own] = [restart(), reading];
    const more = start.backward ? "Older" : "Newer";
    let progress = "";
    stop.hidden = false;
    show(status, note("Reading…"));
    try {
      for await (found of readPage(search, start)) {
        progress = `Searched ${counted(found.searched, "offset")}, with ${count(found.remaining)} to go.`;
        show(
          status,
          h("progress", { max: found.searched + found.remaining, value: found.searched }),
          note(progress),
        );
        draw();
      }
    } catch (error) {
      if (own !== reading) return;
      if (!search.signal.aborted) found = null;
      stop.hidden = true;
      show(
        status,
        search.signal.aborted
          ? note(`Stopped. ${progress} ${more} goes on.`)
          : tinted("bad", reason(error)),
      );
      return draw();
    }
    const { records, remaining, low } = /** @type {Found} */ (found);
    stop.hidden = true;
    if (records.length === 0 && remaining === 0 && controls.isByKey() && !history.state?.start) {
      // Not every client hashes keys as Java does.
      controls.all.key_in.value = "all";
      controls.more.open = true;
      return submit(false);
    }
    const text = [
      records.length === 0 &&
        (search.isFiltered
          ? "Nothing found."
          : `No ${history.state?.start ? `${more.toLowerCase()} ` : ""}records.`),
      search.isFiltered && progress,
      search.isFiltered &&
        controls.isByKey() &&
        `Only partition ${Object.keys(low)} was read, where Java clients put this key.`,
      records.length < PAGE &&
        remaining > 0 &&
        `The search has reached its time limit. ${more} goes on.`,
    ];
    show(status, note(text.filter(Boolean).join(" ")));
  }

  async function tail() {
    const search = restart(true);
    isNewestFirst = true;
    remember({ live: "yes" });
    const added = () =>
      Array.from({ length: partitions - partition_count }, (_, at) => partition_count + at);
    try {
      for await (const step of follow(search, added)) {
        if (search.signal.aborted) return;
        found = step;
        const text = [
          `${counted(step.arrived, "record")} arrived.`,
          step.arrived > step.records.length &&
            `The newest ${count(step.records.length)} are shown, and Older shows the rest.`,
          step.skipped > 0 && `${counted(step.skipped, "offset")} skipped, to keep up.`,
          search.isFiltered &&
            step.remaining > 0 &&
            `${counted(step.remaining, "offset")} still to search.`,
        ];
        show(status, note(text.filter(Boolean).join(" ")));
        draw();
      }
    } catch (error) {
      if (search.signal.aborted) return;
      endTail();
      show(status, tinted("bad", `The tail has stopped. ${reason(error)}`));
    }
  }

  function endTail() {
    restart();
    remember({ live: "" });
  }

  /** @param {boolean} backward */
  function turn(backward) {
    if (!found) return;
    const start = { from: { offsets: backward ? found.low : found.high }, backward };
    remember({ live: "" }, { start, scroll: scrollY });
    load(start);
  }

  function begin() {
    const from = controls.position.read();
    [asked, found, isNewestFirst] = [controls.read(), null, from === "latest"];
    draw();
    return param("live") ? tail() : load(history.state?.start ?? { from, backward: isNewestFirst });
  }

  /** @returns {Promise<void>} */
  function submit(isNewStep = true) {
    const isLive = live.ariaPressed === "true" && controls.position.read() === "latest";
    remember(
      { ...controls.params(), live: isLive ? "yes" : "" },
      isNewStep ? { scroll: scrollY } : undefined,
    );
    return begin();
  }

  const form = h(
    "form",
    {},
    ...controls.main,
    h("button", { type: "submit" }, "Search"),
    controls.more,
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  controls.all.partition.onchange = () => form.checkValidity() && submit();
  begin();
  return {
    elements: [
      form,
      box("controls", newer, older, live, stop, viewInput("key", draw), viewInput("value", draw)),
      status,
      rows,
    ],
    /** @param {import("./topic.js").Topic} fresh */
    update(fresh) {
      partitions = fresh.partition_count;
    },
    /** Shows a record that was just produced, if the newest are on the page. */
    refresh() {
      if (live.ariaPressed !== "true" && isNewestFirst && !history.state?.start) begin();
    },
  };
}
