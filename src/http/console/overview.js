// The cluster's page: its health, its traffic, its moves and its nodes.

import { between } from "./activity.js";
import { get, path } from "./api.js";
import { chart, histogram } from "./chart.js";
import { box, button, card, figure, h, link, note, show, tinted } from "./dom.js";
import { bytes, count, duration, micros, short } from "./format.js";
import { added, TrafficHistory } from "./history.js";
import { list } from "./list.js";
import { drawNode } from "./nodes.js";
import { poll } from "./poll.js";

/**
 * @typedef {import("./activity.js").Reading} Reading
 * @typedef {import("./nodes.js").NodeSummary} NodeSummary
 * @typedef {{ topic: string, partition: number, from: number[], to: number[],
 *   size_bytes: number | null, left_bytes: number | null }} Move
 */

const NODE_TIMEOUT_MS = 2000;
const STAGES = ["socket", "mesh", "disk", "replication", "reply"];

/** @type {import("./list.js").Column<Move>[]} */
const MOVE_COLUMNS = [
  { title: "Topic", value: (it) => it.topic, cell: (it) => link("topics", it.topic) },
  { title: "Partition", value: (it) => it.partition },
  { title: "From", value: (it) => it.from.join(", ") },
  { title: "To", value: (it) => it.to.join(", ") },
  { title: "Size", value: (it) => it.size_bytes, format: bytes },
  { title: "Left to copy", value: (it) => it.left_bytes, format: bytes },
];

/** @param {TrafficHistory} history */
function drawCharts(history) {
  const totals = history.totals();
  /** @param {"records" | "produced" | "fetched" | "p50" | "p99"} name */
  const series = (name) => totals.map((it) => it?.[name] ?? null);
  return [
    chart("Records a second", short, { produced: series("records") }),
    chart("Bytes a second", bytes, { produced: series("produced"), fetched: series("fetched") }),
    chart("Produce latency", micros, { p99: series("p99"), p50: series("p50") }),
  ];
}

/**
 * @param {Map<number, Reading>} readings
 * @param {Map<number, Reading>} base What is not to be counted.
 */
function drawStages(readings, base) {
  return STAGES.map((stage) => {
    const parts = [...readings].flatMap(([node, { shards }]) =>
      shards.map((shard, number) => {
        const [now, before] = [shard.stages[stage], base.get(node)?.shards[number]?.stages[stage]];
        const hasRestarted = !before || now.some((it, at) => it < before[at]);
        return hasRestarted ? now : now.map((it, at) => it - before[at]);
      }),
    );
    return histogram(stage, added(parts));
  });
}

/** @param {{ size_bytes: number, restore_point_age_ms: number | null, trouble: string | null } | null} store */
function drawRemote(store) {
  if (!store) return [];
  const age = store.restore_point_age_ms;
  return [
    figure("In object storage", bytes(store.size_bytes)),
    figure("Last restore point", age === null ? tinted("bad", "none") : `${duration(age)} ago`),
    store.trouble ? box("card bad", store.trouble) : "",
  ];
}

/** @param {number} value */
const warning = (value) => tinted(value > 0 ? "bad" : "", count(value));

/** @param {import("./main.js").Page} page */
export function overviewPage({ main, signal }) {
  const [about, figures, charts, stages, nodes] = [
    note(),
    box("row"),
    box("row wide"),
    box("row"),
    box("row wide"),
  ];
  const [history, moves, since] = [
    new TrafficHistory(),
    list("moves", MOVE_COLUMNS),
    tinted("faint", "Since each node started. "),
  ];
  const remote = box("row");
  const movesCard = Object.assign(card("Moves in progress", moves.element), { hidden: true });
  /** @type {Map<number, Reading>} */
  const readings = new Map();
  let base = new Map(readings);
  const restart = button("Count from now", () => {
    base = new Map(readings);
    show(since, `Since ${new Date().toLocaleTimeString()}. `);
  });
  const key =
    "Each square is a partition of a user's topic: filled if it leads, orange while it is written to.";
  main.append(
    h("h1", {}, "Cluster"),
    figures,
    remote,
    charts,
    movesCard,
    nodes,
    note(key),
    card("Time in each stage of a write", stages, h("p", {}, since, restart)),
    about,
  );

  /** @param {NodeSummary} summary */
  async function read({ node, reachable }) {
    if (!reachable) return null;
    const reading = await get(path`nodes/${node}`, signal, NODE_TIMEOUT_MS);
    const cores = between(readings.get(node), reading);
    readings.set(node, reading);
    history.add(node, reading);
    return cores;
  }

  poll(signal, 1000, async () => {
    const cluster = await get("nodes", signal);
    /** @type {NodeSummary[]} */
    const members = cluster.nodes;
    const byNode = await Promise.all(members.map((node) => read(node).catch(() => null)));
    const stored = byNode
      .flatMap((it) => it ?? [])
      .reduce((sum, it) => sum + it.gauges.log_bytes, 0);
    const active = members.filter((it, at) => it.state === "active" && byNode[at]).length;
    show(
      figures,
      figure(
        "Nodes active",
        tinted(active < members.length ? "bad" : "", `${active} of ${members.length}`),
      ),
      figure("Quorum", cluster.has_quorum ? tinted("good", "yes") : tinted("bad", "none")),
      figure("Partitions", count(cluster.partitions)),
      figure("Without a leader", warning(cluster.offline)),
      figure("Below min ISR", warning(cluster.refusing_writes)),
      figure("Under-replicated", warning(cluster.under_replicated)),
      figure("Stored in all", `${byNode.includes(null) ? "≥ " : ""}${bytes(stored)}`),
    );
    show(remote, ...drawRemote(cluster.remote_storage));
    show(charts, ...drawCharts(history));
    show(stages, ...drawStages(readings, base));
    show(
      nodes,
      ...members.map((node, at) =>
        drawNode(node, byNode[at], cluster.has_quorum ? cluster.controller : null),
      ),
    );
    show(
      about,
      `ringmill ${cluster.version} · cluster ${cluster.cluster_id} · served by node ${cluster.this_node}`,
    );
  });
  poll(signal, 3000, async () => {
    const found = (await get("moves", signal)).moves;
    moves.set(found);
    movesCard.hidden = found.length === 0;
  });
}
