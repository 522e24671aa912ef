// Reads a page of records, or follows a topic's end, one step of the broker's search at a time.

import { ask, path, pause } from "./api.js";

/**
 * @typedef {import("./values.js").StoredRecord} StoredRecord
 * @typedef {Record<string, number>} Cursor An offset in each partition.
 * @typedef {{ records: StoredRecord[], start: Cursor, next: Cursor, remaining: number, behind: number,
 *   unavailable: Record<string, string> }} Step
 * @typedef {{ topic: string, query: object, isFiltered: boolean, signal: AbortSignal }} Search
 * @typedef {{ from: import("./forms.js").Position, backward: boolean }} Start
 * @typedef {{ records: StoredRecord[], low: Cursor, high: Cursor, hasOlder: boolean, searched: number,
 *   remaining: number, unavailable: Record<string, string> }} Found The records are oldest first.
 */

export const PAGE = 25;
const SEARCH_MAX_MS = 30_000;
const TAIL_SHOWN_MAX = 200;
const TAIL_STEP = 1000;
/** A tail that is further behind jumps to the end. */
const TAIL_BEHIND_MAX = 5000;
const TAIL_PAUSE_MS = 300;

/** @type {(search: Search, start: Start, limit: number) => Promise<Step>} */
const step = ({ topic, query, signal }, start, limit) =>
  ask(path`topics/${topic}/search`, { ...query, ...start, limit }, signal);

/** @type {(a: Cursor, b: Cursor) => number} */
const distance = (a, b) =>
  Object.entries(b).reduce((sum, [at, offset]) => sum + Math.abs(offset - (a[at] ?? offset)), 0);

/**
 * Yields what it has after each step, until it has a page, reaches the end or has run for too long.
 * @param {Search} search
 * @param {Start} start
 * @returns {AsyncGenerator<Found>}
 */
export async function* readPage(search, { from, backward }) {
  const deadline = performance.now() + SEARCH_MAX_MS;
  const first = await step(search, { from, backward }, PAGE);
  let [last, records] = [first, first.records];
  for (;;) {
    const { next, remaining, unavailable } = last;
    const [low, high] = backward ? [next, first.start] : [first.start, next];
    const hasOlder = (backward ? remaining : first.behind) > 0;
    yield {
      records: backward ? records.toReversed() : records,
      low,
      high,
      hasOlder,
      searched: distance(low, high),
      remaining,
      unavailable,
    };
    if (records.length >= PAGE || remaining === 0 || performance.now() > deadline) return;
    last = await step(search, { from: { offsets: next }, backward }, PAGE - records.length);
    records = [...records, ...last.records];
  }
}

/**
 * Yields the newest records, with how many have arrived and how many offsets it has jumped over.
 * @param {Search} search
 * @param {() => number[]} addedPartitions Those that the topic has got since the start.
 * @returns {AsyncGenerator<Found & { arrived: number, skipped: number }>}
 */
export async function* follow(search, addedPartitions) {
  const newest = () => step(search, { from: "latest", backward: true }, PAGE);
  let last = await newest();
  let { start: high, next: low, remaining: older } = last;
  let [records, arrived, skipped, remaining] = [last.records.toReversed(), 0, 0, 0];
  for (;;) {
    const dropped = records.splice(0, Math.max(records.length - TAIL_SHOWN_MAX, 0));
    low = { ...low, ...Object.fromEntries(dropped.map((it) => [it.partition, it.offset + 1])) };
    older += dropped.length;
    yield {
      records,
      low,
      high,
      hasOlder: older > 0,
      searched: 0,
      remaining,
      unavailable: last.unavailable,
      arrived,
      skipped,
    };
    if (remaining === 0) await pause(TAIL_PAUSE_MS);
    if (remaining > TAIL_BEHIND_MAX && !search.isFiltered) {
      last = await newest();
      skipped += distance(high, last.next);
      [low, high] = [
        { ...high, ...last.next },
        { ...high, ...last.start },
      ];
      [records, older, remaining] = [last.records.toReversed(), last.remaining, 0];
    } else {
      // A partition that had no leader is followed from its end, once it has one.
      const lacking = Object.keys(last.unavailable).map((it) => [it, Number.MAX_SAFE_INTEGER]);
      const offsets = {
        ...Object.fromEntries([...lacking, ...addedPartitions().map((it) => [it, 0])]),
        ...high,
      };
      last = await step(search, { from: { offsets }, backward: false }, TAIL_STEP);
      [low, high] = [{ ...last.start, ...low }, last.next];
      [records, remaining] = [[...records, ...last.records], last.remaining];
    }
    arrived += last.records.length;
  }
}
