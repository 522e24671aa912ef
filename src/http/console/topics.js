// The list of topics, and one topic's page.

import { get, path, poll, post } from "./api.js";
import { box, card, figure, form, h, labelled, link, show, table, tinted } from "./dom.js";
import { count } from "./format.js";
import { produceForm, recordBrowser } from "./records.js";

/**
 * @typedef {{ topic: string, internal: boolean, partition_count: number, replication_factor: number,
 *   under_replicated: number, offline: number }} Summary
 * @typedef {{ partition: number, leader: number | null, replicas: number[], in_sync: number[],
 *   start_offset: number | null, high_watermark: number | null }} Partition
 * @typedef {Summary & { partitions: Partition[], configs: Record<string, string | null>,
 *   overridden: string[] }} Topic
 */

const ROWS_MAX = 500;

/** @param {Summary} topic */
function health({ offline, under_replicated }) {
  if (offline > 0) return tinted("bad", `${count(offline)} offline`);
  return under_replicated > 0
    ? tinted("bad", `${count(under_replicated)} under-replicated`)
    : tinted("good", "healthy");
}

/** @param {() => Promise<void>} refresh */
function createForm(refresh) {
  const name = h("input", { name: "topic", required: true });
  const [partitions, replicas] = ["partitions", "replicas"].map((name) =>
    h("input", { name, type: "number", min: "1", placeholder: "default" }),
  );
  const create = async () => {
    const shape = {
      partitions: partitions.valueAsNumber || null,
      replication_factor: replicas.valueAsNumber || null,
    };
    const { topic, existed } = await post(path`topics/${name.value.trim()}`, shape);
    await refresh();
    return existed ? `${topic} exists already.` : `Created ${topic}.`;
  };
  return form(
    "Create",
    create,
    labelled("Name", name, "grow"),
    labelled("Partitions", partitions),
    labelled("Replicas", replicas),
  );
}

/**
 * @param {HTMLElement} main
 * @param {AbortSignal} signal
 */
export function topicsPage(main, signal) {
  /** @type {Summary[]} */
  let topics = [];
  const [list, filter] = [box(""), h("input", { type: "search", name: "filter", oninput: draw })];
  function draw() {
    const found = topics.filter(({ topic }) =>
      topic.toLowerCase().includes(filter.value.toLowerCase()),
    );
    found.sort((a, b) => Number(a.internal) - Number(b.internal));
    const rows = found
      .slice(0, ROWS_MAX)
      .map((it) => [
        link("topics", it.topic),
        health(it),
        it.partition_count,
        it.replication_factor,
      ]);
    const more =
      found.length > ROWS_MAX
        ? `And ${count(found.length - ROWS_MAX)} more; filter to see them.`
        : "";
    show(list, table(["Topic", "State", "Partitions", "Replicas"], rows, "No topics."), more);
  }
  async function refresh() {
    ({ topics } = await get("topics", signal));
    draw();
  }
  main.append(
    h("h1", {}, "Topics"),
    box("card", labelled("Filter", filter), list),
    card("New topic", createForm(refresh)),
  );
  poll(signal, 3000, refresh);
}

/** @param {Topic} topic */
function partitionTable({ partitions }) {
  const rows = partitions
    .slice(0, ROWS_MAX)
    .map((it) => [
      String(it.partition),
      it.leader === null ? tinted("bad", "none") : String(it.leader),
      it.replicas.join(", "),
      tinted(it.in_sync.length < it.replicas.length ? "bad" : "", it.in_sync.join(", ")),
      it.start_offset,
      it.high_watermark,
    ]);
  return table(["Partition", "Leader", "Replicas", "In sync", "Start", "High watermark"], rows, "");
}

/** @param {Topic} topic */
function settingTable({ configs, overridden }) {
  const rows = Object.entries(configs).map(([name, value]) => [
    name,
    value ?? "",
    overridden.includes(name) ? "this topic" : tinted("faint", "default"),
  ]);
  return table(["Setting", "Value", "From"], rows, "");
}

/**
 * @param {HTMLElement} main
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function topicPage(main, signal, name) {
  const [figures, records, partitions, settings] = [box("row"), box(""), box(""), box("")];
  main.append(
    h("h1", {}, name),
    figures,
    records,
    card("Partitions", partitions),
    h("details", { className: "card" }, h("summary", {}, "Settings"), settings),
  );
  poll(signal, 2000, async () => {
    /** @type {Topic} */
    const topic = await get(path`topics/${name}`, signal);
    const offsets = topic.partitions.reduce(
      (sum, it) => sum + (it.high_watermark ?? 0) - (it.start_offset ?? 0),
      0,
    );
    show(
      figures,
      figure("State", health(topic)),
      figure("Offsets held", count(offsets)),
      figure("Partitions", count(topic.partition_count)),
      figure("Replicas", count(topic.replication_factor)),
    );
    show(partitions, partitionTable(topic));
    show(settings, settingTable(topic));
    if (records.hasChildNodes()) return;
    const browser = recordBrowser(name, topic.partition_count, signal);
    records.append(card("Records", ...browser.elements));
    if (!topic.internal) records.append(card("Produce", produceForm(name, browser.reveal)));
  });
}
