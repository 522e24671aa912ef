// The list of groups.

import { get } from "./api.js";
import { box, h, link, missingNodes, show } from "./dom.js";
import { count, duration, sum } from "./format.js";
import { list } from "./list.js";
import { poll } from "./poll.js";

/**
 * @typedef {{ group: string, state: string, protocol: string, members: number, has_hidden_topics: boolean,
 *   topics: { topic: string, lag: number | null, lag_time_ms: number | null }[] }} Summary
 */

const TOPICS_NAMED_MAX = 5;

/** @param {Summary} group */
function lagTime({ topics }) {
  const times = topics.map((it) => it.lag_time_ms);
  return times.reduce((most, it) => (most === null || it === null ? null : Math.max(most, it)), 0);
}

/** @param {Summary} group */
function topicNames({ topics, has_hidden_topics }) {
  const more =
    topics.length > TOPICS_NAMED_MAX ? `${count(topics.length - TOPICS_NAMED_MAX)} more` : [];
  const hidden = has_hidden_topics ? "and topics hidden from you" : [];
  return [topics.slice(0, TOPICS_NAMED_MAX).map((it) => it.topic), more, hidden].flat().join(", ");
}

/** @type {import("./list.js").Column<Summary>[]} */
const COLUMNS = [
  { title: "Group", value: (it) => it.group, cell: (it) => link("groups", it.group) },
  { title: "Lag", value: (it) => sum(it.topics.map((of) => of.lag)), format: count },
  { title: "Behind by", value: lagTime, format: duration },
  { title: "Members", value: (it) => it.members, format: count },
  { title: "State", value: (it) => it.state },
  { title: "Topics", value: (it) => it.topics.map((of) => of.topic).join(", "), cell: topicNames },
];

export const groupList = () => list("groups", COLUMNS, { sort: "-Lag" });

/** @param {import("./main.js").Page} page */
export function groupsPage({ main, signal }) {
  const [rows, missing] = [groupList(), box("")];
  main.append(h("h1", {}, "Groups"), missing, box("card", rows.element));
  poll(signal, 2000, async () => {
    const { groups, missing_nodes } = await get("lags", signal);
    rows.set(groups);
    show(missing, missingNodes(missing_nodes));
  });
}
