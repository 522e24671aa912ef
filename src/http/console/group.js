// One group's page.

import { change, get, path } from "./api.js";
import { box, card, figure, h, link, note, show, tinted } from "./dom.js";
import { count, duration, localTime, short } from "./format.js";
import { confirmed, form, labelled, numberIn, numberInput, positionInput } from "./forms.js";
import { list } from "./list.js";
import { poll } from "./poll.js";
import { preview } from "./preview.js";

/**
 * @typedef {{ member_id: string, client_id: string, host: string, partitions: Record<string, number[]> }} Member
 * @typedef {{ topic: string, partition: number, committed_offset: number | null, high_watermark: number | null,
 *   lag: number | null, lag_time_ms: number | null, owner?: Member,
 *   in_flight?: number, delayed?: number, redeliveries?: number }} Offset
 * @typedef {{ state: string, protocol: string, coordinator: number, lag: number | null, lag_time_ms: number | null,
 *   consume_rate: number | null, last_commit_ms: number | null, last_rebalance_ms: number | null, last_rebalance_reason: string | null,
 *   has_hidden_topics: boolean, members: Member[], offsets: Offset[], uncommitted: Offset[] }} Group
 */

/** @param {Offset} offset */
function drawLag({ lag, committed_offset, high_watermark }) {
  const isBeyond = high_watermark !== null && (committed_offset ?? 0) > high_watermark;
  return isBeyond ? tinted("bad", "beyond the end") : known(lag, count);
}

/** @type {import("./list.js").Column<Offset>[]} */
const OFFSET_COLUMNS = [
  { title: "Topic", value: (it) => it.topic, cell: (it) => link("topics", it.topic) },
  { title: "Partition", value: (it) => it.partition },
  { title: "Lag", value: (it) => it.lag, format: count, cell: drawLag },
  { title: "Behind by", value: (it) => it.lag_time_ms, format: duration },
  {
    title: "Committed",
    value: (it) => it.committed_offset ?? -1,
    format: (it) => (it < 0 ? "none" : count(it)),
  },
  { title: "High watermark", value: (it) => it.high_watermark, format: count },
  {
    title: "Owner",
    value: ({ owner }) => (owner ? `${owner.client_id} at ${owner.host}` : "none"),
  },
];

/** @type {import("./list.js").Column<Offset>[]} */
const SHARE_COLUMNS = [
  ...OFFSET_COLUMNS.slice(0, 4),
  { title: "In flight", value: (it) => it.in_flight ?? null, format: count },
  { title: "Delayed", value: (it) => it.delayed ?? null, format: count },
  { title: "Redeliveries", value: (it) => it.redeliveries ?? null, format: count },
  { title: "Start offset", value: (it) => it.committed_offset, format: count },
  { title: "High watermark", value: (it) => it.high_watermark, format: count },
];

/** @type {import("./list.js").Column<Member>[]} */
const MEMBER_COLUMNS = [
  { title: "Member", value: (it) => it.member_id },
  { title: "Client", value: (it) => it.client_id },
  { title: "Host", value: (it) => it.host },
  {
    title: "Partitions",
    value: (it) =>
      Object.entries(it.partitions)
        .map(([topic, all]) => `${topic} ${all.join(", ")}`)
        .join("; "),
  },
];

/** @param {Group} group */
function withOwners({ members, offsets, uncommitted }) {
  const owners = new Map(
    members.flatMap((member) =>
      Object.entries(member.partitions).flatMap(([topic, all]) =>
        all.map((it) => [`${topic} ${it}`, member]),
      ),
    ),
  );
  return [...offsets, ...uncommitted].map((it) => ({
    ...it,
    owner: owners.get(`${it.topic} ${it.partition}`),
  }));
}

/**
 * @param {string} group
 * @param {HTMLSelectElement} topic
 */
function resetForm(group, topic) {
  const [to, partition] = [
    positionInput("Reset to", { earliest: "The start", latest: "The end" }),
    numberInput("all"),
  ];
  async function reset() {
    if ((await get(path`groups/${group}`, AbortSignal.any([]))).members.length > 0)
      throw new Error("Stop the group's members first.");
    const [url, name] = [path`groups/${group}/seek`, topic.value];
    const { offsets, rows } = await preview(
      url,
      { topic: name, to: to.read(), partition: numberIn(partition) },
      ["Committed", "Will be"],
    );
    if (
      !(await confirmed(
        `Reset the offsets of group ${group} in topic ${name}?`,
        "Reset offsets",
        rows,
      ))
    )
      return "";
    await change("POST", url, { topic: name, to: { offsets } });
    return "The offsets are reset.";
  }
  return form(
    "Preview reset",
    reset,
    labelled("Topic", topic),
    ...to.elements,
    labelled("Partition", partition),
  );
}

/** @param {string} group */
function deleteForm(group) {
  return form("Delete group", async () => {
    if (
      !(await confirmed(
        `Delete group ${group} for good?`,
        "Delete group",
        h("p", {}, "Its committed offsets go with it."),
      ))
    )
      return "";
    await change("DELETE", path`groups/${group}`);
    location.hash = "#/groups";
    return "";
  });
}

/**
 * @param {number | null} value
 * @param {(value: number) => string} format
 */
const known = (value, format) => (value === null ? tinted("faint", "unknown") : format(value));

/**
 * @param {import("./main.js").Page} page
 * @param {string} name
 */
export function groupPage({ main, signal }, name) {
  const [figures, notes, topic] = [box("row"), box(""), h("select", { required: true })];
  const members = list("members", MEMBER_COLUMNS);
  /** @type {ReturnType<typeof list<Offset>> | undefined} */
  let offsets;
  const hint = note();
  const changes = card("Changes", hint, resetForm(name, topic), deleteForm(name));
  main.append(h("h1", {}, name));
  poll(signal, 2000, async () => {
    /** @type {Group} */
    const group = await get(path`groups/${name}`, signal);
    const isShare = group.protocol === "share";
    offsets ??= list("partitions", isShare ? SHARE_COLUMNS : OFFSET_COLUMNS, {
      sort: "-Lag",
      pageRows: 1000,
    });
    show(
      figures,
      figure("State", group.state),
      figure("Lag", known(group.lag, count)),
      figure("Behind by", known(group.lag_time_ms, duration)),
      figure("Records a second", known(group.consume_rate, short)),
      isShare
        ? figure(
            "In flight",
            count(group.offsets.reduce((sum, it) => sum + (it.in_flight ?? 0), 0)),
          )
        : figure(
            "Last commit",
            group.last_commit_ms === null
              ? "never"
              : `${duration(Math.max(Date.now() - group.last_commit_ms, 0))} ago`,
          ),
      figure("Protocol", group.protocol),
      figure("Coordinator", `node ${group.coordinator}`),
    );
    const { last_rebalance_ms: at, last_rebalance_reason: why } = group;
    show(
      notes,
      group.has_hidden_topics
        ? note(
            "The group also reads topics that are hidden from you. Their partitions and lag are left out.",
          )
        : "",
      at === null
        ? ""
        : note(`Last rebalance: ${localTime(at).slice(0, -4)}${why ? `, because ${why}` : ""}.`),
    );
    if (!figures.isConnected)
      main.append(
        figures,
        notes,
        card("Partitions", offsets.element),
        card("Members", members.element),
        changes,
      );
    show(hint, group.members.length > 0 ? "The group has members. Stop them first." : "");
    const rows = withOwners(group);
    offsets.set(rows);
    members.set(group.members);
    const chosen = topic.value;
    show(
      topic,
      ...[...new Set(rows.map((it) => it.topic))].map((value) => h("option", { value }, value)),
    );
    if (chosen) topic.value = chosen;
  });
}
