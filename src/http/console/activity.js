// Turns two readings of a node's counters into what happened between them.

/**
 * @typedef {{ topic: string, partition: number, leads: boolean, end_offset: number }} Replica
 * @typedef {{ cpu_seconds: number, counters: Record<string, number>, gauges: Record<string, number>,
 *   produce_latency: number[], replicas: Replica[] }} Shard
 * @typedef {{ ts_ms: number, shards: Shard[] }} Reading
 * @typedef {ReturnType<typeof between>[number]} Core
 */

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
      /** @param {string} counter */
      rate: (counter) => Math.max(shard.counters[counter] - old.counters[counter], 0) / seconds,
      gauges: shard.gauges,
      latency: shard.produce_latency.map((count, at) =>
        Math.max(count - old.produce_latency[at], 0),
      ),
      replicas: replicas.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true })),
    };
  });
}

/**
 * In microseconds, estimated within a bucket that spans a factor of two. Null without requests.
 * @param {Core[]} cores
 * @param {number} share
 */
export function percentile(cores, share) {
  const counts = (cores[0]?.latency ?? []).map((_, at) =>
    cores.reduce((sum, core) => sum + core.latency[at], 0),
  );
  let rank = counts.reduce((sum, count) => sum + count, 0) * share;
  for (const [at, count] of counts.entries()) {
    if (count > 0 && rank <= count) return 2 ** (at - 1 + rank / count);
    rank -= count;
  }
  return null;
}
