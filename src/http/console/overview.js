// The cluster's page: its health, its traffic, and a picture of each core.

import { between, percentile } from "./activity.js";
import { get, path, poll } from "./api.js";
import { chart, POINTS } from "./chart.js";
import { box, figure, h, show, tinted } from "./dom.js";
import { bytes, count, micros, short } from "./format.js";

/**
 * @typedef {import("./activity.js").Core} Core
 * @typedef {{ node: number, state: string, address: string, rack: string | null, leaders: number,
 *   replicas: number }} NodeSummary
 */

/**
 * @param {Core} core
 * @param {number} number
 */
function drawCore(core, number) {
  const level = h("div");
  level.style.width = `${Math.round(core.load * 100)}%`;
  const replicas = core.replicas.map(({ topic, name, leads, rate }) =>
    h("a", {
      className: `replica ${leads ? "leads" : ""} ${rate > 0 ? "busy" : ""}`,
      href: path`#/topics/${topic}`,
      title: `${name}, ${leads ? "leader" : "follower"}, ${short(rate)} records/s`,
    }),
  );
  const { partitions, connections } = core.gauges;
  return box(
    "core",
    box("core-title", h("b", {}, `Shard ${number}`), `${count(core.load * 100)}% CPU`),
    box("bar", level),
    tinted("faint", `replicas: ${count(partitions)} · clients: ${count(connections)}`),
    box("replicas", ...replicas),
  );
}

/**
 * @param {NodeSummary} node
 * @param {Core[] | null} cores
 * @param {number} controller
 */
function drawNode(node, cores, controller) {
  const facts = [
    node.address,
    node.rack && `rack ${node.rack}`,
    node.node === controller && "controller",
    `leads ${count(node.leaders)} of ${count(node.replicas)}`,
  ];
  const state = node.state === "active" && !cores ? "silent" : node.state;
  const title = h(
    "h2",
    {},
    `Node ${node.node} `,
    tinted(state === "active" ? "good" : "bad", state),
    tinted("faint", ` · ${facts.filter(Boolean).join(" · ")}`),
  );
  return h(
    "section",
    { className: "card node" },
    title,
    box("cores", ...(cores ?? []).map(drawCore)),
  );
}

/**
 * @param {Core[]} cores
 * @param {(core: Core) => number} value
 */
const total = (cores, value) => cores.reduce((sum, core) => sum + value(core), 0);

/** @param {Core[]} cores */
function measure(cores) {
  return {
    records: total(cores, (core) => core.rate("appended_records")),
    written: total(cores, (core) => core.rate("appended_bytes")),
    read: total(cores, (core) => core.rate("fetch_bytes")),
    p50: percentile(cores, 0.5),
    p99: percentile(cores, 0.99),
  };
}

/**
 * @param {HTMLElement} main
 * @param {AbortSignal} signal
 */
export function overviewPage(main, signal) {
  const [about, figures, charts, nodes] = [
    h("p", { className: "faint" }),
    box("row"),
    box("row wide"),
    box(""),
  ];
  const key =
    "Each square is a partition of a user's topic: filled if it leads, orange while it is written to.";
  main.append(
    h("h1", {}, "Cluster"),
    figures,
    charts,
    nodes,
    h("p", { className: "faint" }, key),
    about,
  );
  /** @type {Map<number, import("./activity.js").Reading>} */
  const readings = new Map();
  /** @type {ReturnType<typeof measure>[]} */
  let history = [];

  /** @param {NodeSummary} summary */
  async function read({ node }) {
    const reading = await get(
      path`nodes/${node}`,
      AbortSignal.any([signal, AbortSignal.timeout(2000)]),
    );
    const cores = between(readings.get(node), reading);
    readings.set(node, reading);
    return cores;
  }

  poll(signal, 1000, async () => {
    const cluster = await get("nodes", signal);
    /** @type {NodeSummary[]} */
    const members = cluster.nodes;
    const byNode = await Promise.all(members.map((node) => read(node).catch(() => null)));
    const cores = byNode.flatMap((found) => found ?? []);
    history = [...history, measure(cores)].slice(-POINTS);
    /** @param {keyof ReturnType<typeof measure>} name */
    const series = (name) => history.map((point) => point[name]);
    /** @param {string} name */
    const gauge = (name) => total(cores, (core) => core.gauges[name]);
    /** @param {number} value */
    const warning = (value) => tinted(value > 0 ? "bad" : "", count(value));
    const active = members.filter((node) => node.state === "active").length;

    show(
      figures,
      figure(
        "Nodes active",
        tinted(active < members.length ? "bad" : "", `${active} of ${members.length}`),
      ),
      figure("Partitions led", count(gauge("partitions_led"))),
      figure("Under-replicated", warning(gauge("partitions_under_replicated"))),
      figure("Replicas offline", warning(gauge("partitions_offline"))),
      figure("Stored", bytes(gauge("log_bytes"))),
      figure("Connections", count(gauge("connections"))),
    );
    show(
      charts,
      chart("Records a second", short, { "appended, on all replicas": series("records") }),
      chart("Bytes a second", bytes, { appended: series("written"), fetched: series("read") }),
      chart("Produce latency", micros, { p99: series("p99"), p50: series("p50") }),
    );
    show(nodes, ...members.map((node, at) => drawNode(node, byNode[at], cluster.controller)));
    show(
      about,
      `ringmill ${cluster.version} · cluster ${cluster.cluster_id} · served by node ${cluster.this_node}`,
    );
  });
}
