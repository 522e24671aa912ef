// The list of groups, and one group's page.

import { get, path, poll } from "./api.js";
import { box, card, figure, h, labelled, link, show, table } from "./dom.js";
import { count } from "./format.js";

/**
 * @typedef {{ member_id: string, client_id: string, host: string, partitions: Record<string, number[]> }} Member
 * @typedef {{ topic: string, partition: number, committed_offset: number, high_watermark: number | null,
 *   lag: number | null }} Offset
 * @typedef {{ group: string, state: string, protocol: string, coordinator: number, lag: number | null,
 *   members: Member[], offsets: Offset[] }} Group
 */

/** Each costs a request. */
const ROWS_MAX = 50;

/**
 * @param {HTMLElement} main
 * @param {AbortSignal} signal
 */
export function groupsPage(main, signal) {
  const [list, filter] = [box(""), h("input", { type: "search", name: "filter" })];
  main.append(h("h1", {}, "Groups"), box("card", labelled("Filter", filter), list));
  poll(signal, 2000, async () => {
    /** @type {{ groups: Pick<Group, "group" | "state" | "protocol">[] }} */
    const { groups } = await get("groups", signal);
    const found = groups.filter(({ group }) =>
      group.toLowerCase().includes(filter.value.toLowerCase()),
    );
    const rows = [];
    for (const { group, state, protocol } of found.slice(0, ROWS_MAX)) {
      /** @type {Group | null} */
      const whole = await get(path`groups/${group}`, signal).catch(() => null);
      rows.push([
        link("groups", group),
        state,
        protocol,
        whole?.members?.length ?? null,
        whole?.lag ?? null,
      ]);
    }
    const more =
      found.length > ROWS_MAX
        ? `And ${count(found.length - ROWS_MAX)} more; filter to see them.`
        : "";
    show(list, table(["Group", "State", "Protocol", "Members", "Lag"], rows, "No groups."), more);
  });
}

/**
 * @param {HTMLElement} main
 * @param {AbortSignal} signal
 * @param {string} name
 */
export function groupPage(main, signal, name) {
  const [figures, members, offsets] = [box("row"), box(""), box("")];
  main.append(h("h1", {}, name), figures, card("Members", members), card("Offsets", offsets));
  poll(signal, 2000, async () => {
    /** @type {Group} */
    const group = await get(path`groups/${name}`, signal);
    show(
      figures,
      figure("State", group.state),
      figure("Lag", group.lag === null ? "?" : count(group.lag)),
      figure("Protocol", group.protocol),
      figure("Coordinator", `node ${group.coordinator}`),
    );
    const memberRows = group.members.map((it) => {
      const owned = Object.entries(it.partitions).map(
        ([topic, indexes]) => `${topic} ${indexes.join(", ")}`,
      );
      return [it.member_id, it.client_id, it.host, owned.join("; ")];
    });
    show(members, table(["Member", "Client", "Host", "Partitions"], memberRows, "No members."));
    const offsetRows = group.offsets.map((it) => [
      link("topics", it.topic),
      it.partition,
      it.committed_offset,
      it.high_watermark,
      it.lag,
    ]);
    show(
      offsets,
      table(
        ["Topic", "Partition", "Committed", "High watermark", "Lag"],
        offsetRows,
        "No offsets.",
      ),
    );
  });
}
