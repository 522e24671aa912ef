// One topic's page.

import { get, path } from "./api.js";
import { box, card, figure, h, missingNodes, note, show, tinted } from "./dom.js";
import { bytes, count, short, sum } from "./format.js";
import { groupList } from "./groups.js";
import { list } from "./list.js";
import { param } from "./place.js";
import { poll } from "./poll.js";
import { produceForm } from "./produce.js";
import { recordBrowser } from "./records.js";
import { settingsTab } from "./settings.js";
import { health } from "./topics.js";

/**
 * @typedef {{ partition: number, leader: number | null, replicas: number[], in_sync: number[],
 *   start_offset: number | null, high_watermark: number | null }} Partition
 * @typedef {import("./topics.js").Summary & { partitions: Partition[], allowed: string[],
 *   configs?: Record<string, string | null>, overridden?: string[] }} Topic
 * @typedef {{ elements: import("./dom.js").Child[], update?: (topic: Topic) => void }} Tab
 * @typedef {(topic: Topic, signal: AbortSignal) => Tab} MakeTab
 */

/** The rate is the mean over this many refreshes. */
const SAMPLES_MAX = 5;

/** @type {import("./list.js").Column<Partition>[]} */
const PARTITION_COLUMNS = [
  { title: "Partition", value: (it) => it.partition },
  {
    title: "Leader",
    value: (it) => it.leader ?? "none",
    cell: (it) => (it.leader === null ? tinted("bad", "none") : String(it.leader)),
  },
  { title: "Replicas", value: (it) => it.replicas.join(", ") },
  {
    title: "In sync",
    value: (it) => it.in_sync.join(", "),
    cell: (it) =>
      tinted(it.in_sync.length < it.replicas.length ? "bad" : "", it.in_sync.join(", ") || "none"),
  },
  { title: "Start", value: (it) => it.start_offset, format: count },
  { title: "High watermark", value: (it) => it.high_watermark, format: count },
];

/** @type {MakeTab} */
function recordsTab(topic, signal) {
  const browser = topic.allowed.includes("read") ? recordBrowser(topic, signal) : null;
  const elements = [
    card("Records", ...(browser?.elements ?? [note("No ACL lets you read this topic.")])),
  ];
  if (!topic.internal && topic.allowed.includes("write")) {
    const summary = h("summary", {}, "Produce a record");
    elements.unshift(
      h(
        "details",
        { className: "card", open: !browser },
        summary,
        produceForm(topic.topic, () => browser?.refresh()),
      ),
    );
  }
  return { elements, update: browser?.update };
}

/** @type {MakeTab} */
function partitionsTab() {
  const rows = list("partitions", PARTITION_COLUMNS, { pageRows: 1000 });
  return { elements: [box("card", rows.element)], update: (topic) => rows.set(topic.partitions) };
}

/** @type {MakeTab} */
function groupsTab({ topic }, signal) {
  const [rows, missing] = [groupList(), box("")];
  poll(signal, 3000, async () => {
    const { groups, missing_nodes } = await get("lags", signal);
    /** @type {import("./groups.js").Summary[]} */
    const all = groups;
    const narrowed = all.map((it) => ({
      ...it,
      has_hidden_topics: false,
      topics: it.topics.filter((of) => of.topic === topic),
    }));
    rows.set(narrowed.filter((it) => it.topics.length > 0));
    show(missing, missingNodes(missing_nodes));
  });
  return { elements: [box("card", missing, rows.element)] };
}

/** @type {Record<string, MakeTab>} */
const TABS = {
  Records: recordsTab,
  Partitions: partitionsTab,
  Groups: groupsTab,
  Settings: settingsTab,
};

/**
 * @param {import("./main.js").Page} page
 * @param {string} name
 */
export function topicPage({ main, signal, seesCluster }, name) {
  const chosen = Object.keys(TABS).find((it) => it.toLowerCase() === param("tab")) ?? "Records";
  const tabs = Object.keys(TABS).map((it) =>
    h(
      "a",
      { href: path`#/topics/${name}?tab=${it.toLowerCase()}`, ariaCurrent: String(it === chosen) },
      it,
    ),
  );
  const figures = box("row");
  main.append(
    h("h1", {}, name),
    figures,
    h("nav", { className: "tabs", ariaLabel: "Topic" }, ...tabs),
  );
  /** @type {{ topic?: Topic, tab?: Tab, size?: number, ends: [number, number][] }} */
  const known = { ends: [] };

  function draw() {
    const { topic, size, ends } = known;
    if (!topic) return;
    const held = sum(
      topic.partitions.map((it) =>
        it.high_watermark === null ? null : it.high_watermark - (it.start_offset ?? 0),
      ),
    );
    const [first, last] = [ends[0], ends[ends.length - 1]];
    const unknown = () => tinted("faint", "unknown");
    show(
      figures,
      figure("State", health(topic)),
      figure("Offsets held", held === null ? unknown() : count(held)),
      seesCluster ? figure("On one disk", size === undefined ? unknown() : bytes(size)) : "",
      figure(
        "Records a second",
        ends.length < 2
          ? unknown()
          : short((Math.max(last[1] - first[1], 0) * 1000) / (last[0] - first[0])),
      ),
      topic.remote_bytes === null ? "" : figure("In object storage", bytes(topic.remote_bytes)),
      figure("Partitions", count(topic.partition_count)),
      figure("Replicas", count(topic.replication_factor)),
    );
  }

  poll(signal, 2000, async () => {
    /** @type {Topic} */
    const topic = await get(path`topics/${name}`, signal);
    const end = sum(topic.partitions.map((it) => it.high_watermark));
    known.topic = topic;
    known.ends =
      end === null ? [] : [...known.ends.slice(1 - SAMPLES_MAX), [performance.now(), end]];
    draw();
    if (!known.tab) {
      known.tab = TABS[chosen](topic, signal);
      main.append(...known.tab.elements);
    }
    known.tab.update?.(topic);
  });
  if (!seesCluster) return;
  poll(signal, 5000, async () => {
    const { topics } = await get("sizes", signal);
    known.size = topics.find(
      (/** @type {{ topic: string }} */ it) => it.topic === name,
    )?.size_bytes;
    draw();
  });
}
