// Turns two readings of a node's counters into what happened between them.

/**
 * @typedef {{ topic: string, partition: number, leads: boolean, end_offset: number }} Replica
 * @typedef {{ cpu_seconds: number, counters: Record<string, number>, gauges: Record<string, number>,
 *   stages: Record<string, number[]>, replicas: Replica[] }} Shard
 * @typedef {{ ts_ms: number, shards: Shard[], history: import("./history.js").Point[] }} Reading
 * @typedef {ReturnType<typeof between>[number]} Core
 */

const { compare } = new Intl.Collator("en", { numeric: true });

/** @param {Replica} replica */
const nameOf = (replica) => `${replica.topic}-${replica.partition}`;

/**
 * @param {Reading | undefined} before
 * @param {Reading} now
 */
export function between(before, now) {
  const seconds = Math.max(now.ts_ms - (before?.ts_ms ?? 0), 1) / 1000;
  return now.shards.map((shard, number) => {
    const earlier = before?.shards[number];
    // A node that has restarted counts from nothing again.
    const old = earlier && earlier.cpu_seconds <= shard.cpu_seconds ? earlier : shard;
    const ends = new Map(old.replicas.map((replica) => [nameOf(replica), replica.end_offset]));
    const replicas = shard.replicas.map((replica) => {
      const name = nameOf(replica);
      return {
        ...replica,
        name,
        rate: (replica.end_offset - (ends.get(name) ?? replica.end_offset)) / seconds,
      };
    });
    return {
      load: Math.min((shard.cpu_seconds - old.cpu_seconds) / seconds, 1),
      gauges: shard.gauges,
      replicas: replicas.sort((a, b) => compare(a.name, b.name)),
    };
  });
}
