// Shows what a trim or a reset of offsets would do.

import { ask } from "./api.js";
import { table } from "./dom.js";
import { count } from "./format.js";

/**
 * The change is then made with the returned `offsets`, so that it does just what was shown.
 * @param {string} url
 * @param {object} request
 * @param {string[]} titles Of the old and the new offset.
 */
export async function preview(url, request, titles) {
  /** @type {{ partition: number, old_offset: number | null, new_offset: number }[]} */
  const found = (await ask(url, { ...request, dry_run: true })).partitions;
  const columns = [
    { title: "Partition" },
    ...[...titles, "Change"].map((title) => ({ title, isNumber: true })),
  ];
  const cells = found.map(({ partition, old_offset: old, new_offset: next }) => [
    String(partition),
    old === null ? "none" : count(old),
    count(next),
    old === null ? "" : `${next > old ? "+" : ""}${count(next - old)}`,
  ]);
  return {
    offsets: Object.fromEntries(found.map((it) => [it.partition, it.new_offset])),
    distance: found.reduce((sum, it) => sum + it.new_offset - (it.old_offset ?? it.new_offset), 0),
    rows: table(columns, cells),
  };
}
