// Who causes the load, who is connected, and which transactions are open.

import { get } from "./api.js";
import { box, card, h, missingNodes, note, show } from "./dom.js";
import { bytes, count, duration, localTime, short } from "./format.js";
import { list } from "./list.js";
import { poll } from "./poll.js";

/**
 * @typedef {{ client_id: string, user: string, produced_bytes: number, produced_records: number,
 *   fetched_bytes: number, requests: number, errors: number, throttled_ms: number }} Client
 * @typedef {Client & { node: number, address: string, software: string, opened_ms: number }} Connection
 * @typedef {{ transactional_id: string, state: string, age_ms: number, timeout_ms: number,
 *   partitions: string[] }} Transaction
 */

/** @type {import("./list.js").Column<Client>[]} */
const CLIENT_COLUMNS = [
  { title: "Client", value: (it) => it.client_id },
  { title: "User", value: (it) => it.user },
  { title: "Records/s", value: (it) => it.produced_records, format: short },
  { title: "Produced/s", value: (it) => it.produced_bytes, format: bytes },
  { title: "Fetched/s", value: (it) => it.fetched_bytes, format: bytes },
  { title: "Requests/s", value: (it) => it.requests, format: short },
  { title: "Errors/s", value: (it) => it.errors, format: short },
  { title: "Throttled/s", value: (it) => it.throttled_ms, format: duration },
];

/** @type {import("./list.js").Column<Connection>[]} */
const CONNECTION_COLUMNS = [
  ...CLIENT_COLUMNS.slice(0, 2),
  { title: "Address", value: (it) => it.address },
  { title: "Node", value: (it) => it.node },
  { title: "Software", value: (it) => it.software },
  { title: "Opened", value: (it) => localTime(it.opened_ms).slice(0, -4) },
  { title: "Produced", value: (it) => it.produced_bytes, format: bytes },
  { title: "Fetched", value: (it) => it.fetched_bytes, format: bytes },
];

/** @type {import("./list.js").Column<Transaction>[]} */
const TRANSACTION_COLUMNS = [
  { title: "Transactional id", value: (it) => it.transactional_id },
  { title: "State", value: (it) => it.state },
  { title: "Partitions", value: (it) => it.partitions.join(", ") },
  { title: "Open for", value: (it) => it.age_ms, format: duration },
  { title: "Timeout", value: (it) => it.timeout_ms, format: duration },
];

/** @param {import("./main.js").Page} page */
export function clientsPage({ main, signal, seesCluster }) {
  const [clients, connections] = [
    list("clients", CLIENT_COLUMNS),
    list("connections", CONNECTION_COLUMNS, { pageRows: 25 }),
  ];
  const transactions = list("transactions", TRANSACTION_COLUMNS, {
    sort: "-Open for",
    pageRows: 25,
  });
  const [missing, more] = [box(""), note()];
  main.append(h("h1", {}, "Clients"), missing);
  main.append(
    seesCluster
      ? card("The 100 busiest clients", clients.element)
      : note("Clients and connections need describe on the cluster."),
  );
  main.append(card("Open transactions", transactions.element));
  poll(signal, 2000, async () => {
    const open = await get("transactions", signal);
    transactions.set(open.transactions);
    show(missing, missingNodes(open.missing_nodes));
  });
  if (!seesCluster) return;
  main.append(card("Connections", connections.element, more));
  poll(signal, 2000, async () => clients.set((await get("top?limit=100", signal)).clients));
  poll(signal, 5000, async () => {
    const found = await get("connections", signal);
    connections.set(found.connections);
    show(
      more,
      found.count > found.connections.length
        ? `These are the busiest of ${count(found.count)}.`
        : "",
    );
  });
}
