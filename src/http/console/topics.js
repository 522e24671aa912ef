// The list of topics, and creating one.

import { change, get, path } from "./api.js";
import { box, card, h, link, note, show, tinted } from "./dom.js";
import { bytes, count, short } from "./format.js";
import { form, labelled, numberIn, numberInput } from "./forms.js";
import { list } from "./list.js";
import { poll } from "./poll.js";

/**
 * @typedef {{ topic: string, internal: boolean, partition_count: number, replication_factor: number,
 *   under_replicated: number, refusing_writes: number, offline: number,
 *   remote_bytes: number | null }} Summary
 * @typedef {{ topic: string, produced_records: number, produced_bytes: number }} Rates
 */

const BUSIEST_MAX = 1000;

/** @param {Summary} topic */
function state({ offline, refusing_writes, under_replicated }) {
  if (offline > 0) return `${count(offline)} without a leader`;
  if (refusing_writes > 0) return `${count(refusing_writes)} below min ISR`;
  return under_replicated > 0 ? `${count(under_replicated)} under-replicated` : "healthy";
}

/** @param {Summary} topic */
export const health = (topic) => tinted(state(topic) === "healthy" ? "good" : "bad", state(topic));

/** @param {() => Promise<void>} refresh */
function createForm(refresh) {
  const name = h("input", { required: true });
  const [partitions, replicas] = [numberInput("default", 1), numberInput("default", 1)];
  const create = async () => {
    if (!name.value.trim()) throw new Error("Give a name.");
    const shape = { partitions: numberIn(partitions), replication_factor: numberIn(replicas) };
    const { topic, existed } = await change("POST", path`topics/${name.value.trim()}`, shape);
    if (existed) throw new Error(`${topic} exists already.`);
    await refresh();
    return `Created ${topic}.`;
  };
  return form(
    "Create",
    create,
    labelled("Name", name, "grow"),
    labelled("Partitions", partitions),
    labelled("Replicas", replicas),
  );
}

/** @param {import("./main.js").Page} page */
export function topicsPage({ main, signal, seesCluster }) {
  /** @type {Summary[] | null} */
  let topics = null;
  /** @type {{ sizes: Map<string, number>, rates: Map<string, Rates> | null, readers: Map<string, number> | null, areOthersIdle: boolean }} */
  const known = { sizes: new Map(), rates: null, readers: null, areOthersIdle: false };
  /** @type {(it: Summary, name: "produced_records" | "produced_bytes") => number | null} */
  const rate = (it, name) =>
    it.offline > 0
      ? null
      : known.rates && (known.rates.get(it.topic)?.[name] ?? (known.areOthersIdle ? 0 : null));
  /** @type {import("./list.js").Column<Summary>[]} */
  const ofCluster = [
    { title: "On disk", value: (it) => known.sizes.get(it.topic) ?? null, format: bytes },
    { title: "Records/s", value: (it) => rate(it, "produced_records"), format: short },
    { title: "Bytes/s", value: (it) => rate(it, "produced_bytes"), format: bytes },
  ];
  /** @type {import("./list.js").Column<Summary>[]} */
  const columns = [
    { title: "Topic", value: (it) => it.topic, cell: (it) => link("topics", it.topic) },
    { title: "State", value: state, cell: health },
    { title: "Partitions", value: (it) => it.partition_count, format: count },
    { title: "Replicas", value: (it) => it.replication_factor, format: count },
    ...(seesCluster ? ofCluster : []),
    {
      title: "Groups",
      value: (it) => known.readers && (known.readers.get(it.topic) ?? 0),
      format: count,
    },
  ];
  const [rows, missing] = [list("topics", columns), box("")];
  const draw = () => topics && rows.set(topics);
  async function refresh() {
    /** @type {Summary[]} */
    const found = (await get("topics", signal)).topics;
    /** @param {Summary} it The worst first, and the broker's own last. */
    const rank = (it) =>
      2 * [it.offline, it.refusing_writes, it.under_replicated, 1].findIndex(Boolean) +
      Number(it.internal);
    topics = found.sort((a, b) => rank(a) - rank(b));
    draw();
  }
  main.append(
    h("h1", {}, "Topics"),
    box("card", missing, rows.element),
    card("New topic", createForm(refresh)),
  );
  poll(signal, 3000, refresh);
  poll(signal, 5000, async () => {
    const { groups, missing_nodes } = await get("lags", signal);
    /** @type {Map<string, number>} */
    const readers = new Map();
    for (const { topics } of groups) {
      for (const { topic } of topics) readers.set(topic, (readers.get(topic) ?? 0) + 1);
    }
    known.readers = readers;
    show(
      missing,
      missing_nodes.length > 0
        ? note(
            `Groups on node ${missing_nodes.join(" and ")}, which did not answer, are not counted.`,
          )
        : "",
    );
    draw();
  });
  if (!seesCluster) return;
  poll(signal, 5000, async () => {
    const [sizes, top] = await Promise.all([
      get("sizes", signal),
      get(`top?limit=${BUSIEST_MAX}`, signal),
    ]);
    known.sizes = new Map(sizes.topics.map((/** @type {any} */ it) => [it.topic, it.size_bytes]));
    known.rates = new Map(top.topics.map((/** @type {Rates} */ it) => [it.topic, it]));
    known.areOthersIdle = top.topics.length < BUSIEST_MAX;
    draw();
  });
}
