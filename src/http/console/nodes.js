// A picture of a node and each of its cores.

import { path } from "./api.js";
import { box, h, tinted } from "./dom.js";
import { count, short } from "./format.js";

/**
 * @typedef {import("./activity.js").Core} Core
 * @typedef {{ node: number, state: string, address: string, rack: string | null, leaders: number,
 *   replicas: number, drained: boolean, reachable: boolean }} NodeSummary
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
      tabIndex: -1,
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
 * @param {number | null} controller
 */
export function drawNode(node, cores, controller) {
  const facts = [
    node.address,
    node.rack && `rack ${node.rack}`,
    node.node === controller && "controller",
    node.drained && "drained",
    `leads ${count(node.leaders)} of ${count(node.replicas)}`,
  ];
  const state =
    node.state === "active" && !cores
      ? "not answering"
      : node.state.replace("fenced", "down (fenced)");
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
