// Runs KafkaJS for the Python tests, which hold the assertions.
//
//   client.js produce|consume      see drivers/program.py
//   client.js member SETTINGS      see groups/__init__.py

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeSync } from "node:fs";
import { json } from "node:stream/consumers";
import kafkajs from "kafkajs";

const { CompressionTypes, Kafka, Partitioners, logLevel } = kafkajs;
const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };

const decode = (text) => (text === null ? null : Buffer.from(text, "base64"));
const encode = (bytes) => bytes?.toString("base64") ?? null;
const report = (...words) => writeSync(1, `${words.join(" ")}\n`);

function connect(address, clientId) {
  const logCreator = () => (entry) => console.error(JSON.stringify(entry.log));
  return new Kafka({ brokers: [address], clientId, logLevel: logLevel.WARN, logCreator });
}

async function produce({ address, topic, codec, records }) {
  const producer = connect(address).producer({
    createPartitioner: Partitioners.DefaultPartitioner,
  });
  const messages = records.map(({ partition, key, value, headers }) => {
    const byName = {};
    for (const header of headers) {
      byName[header.key] = [...(byName[header.key] ?? []), decode(header.value)];
    }
    return { partition, key: decode(key), value: decode(value), headers: byName };
  });
  await producer.connect();
  const batches = await producer.send({ topic, messages, compression: CODECS[codec] });
  await producer.disconnect();
  const next = new Map(batches.map((batch) => [batch.partition, Number(batch.baseOffset)]));
  return records.map(({ partition }) => {
    const offset = next.get(partition);
    next.set(partition, offset + 1);
    return offset;
  });
}

// KafkaJS reads only as a group. Every partition must hold a record, since a batch tells its end.
async function consume({ address, topic, partitions }) {
  const consumer = connect(address).consumer({ groupId: randomUUID(), maxWaitTimeInMs: 100 });
  const records = [];
  const finished = new Set();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => reject(payload.error));
    const eachBatch = async ({ batch }) => {
      for (const { offset, key, value, headers } of batch.messages) {
        records.push({
          partition: batch.partition,
          offset: Number(offset),
          key: encode(key),
          value: encode(value),
          headers: Object.entries(headers).flatMap(([name, values]) =>
            [values].flat().map((bytes) => ({ key: name, value: encode(bytes) })),
          ),
        });
      }
      if (batch.offsetLag() === "0" && finished.add(batch.partition).size === partitions) {
        resolve();
      }
    };
    consumer.run({ eachBatch }).catch(reject);
  });
  await consumer.disconnect();
  return records;
}

async function member(settings) {
  const terminated = once(process, "SIGTERM");
  const consumer = connect(settings.address, settings.name).consumer({
    groupId: settings.group,
    sessionTimeout: settings.session_ms,
    heartbeatInterval: settings.interval_ms,
    // It sends heartbeats only between fetches.
    maxWaitTimeInMs: settings.interval_ms,
  });
  let owned = [];
  let leaving = false;
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    owned = Object.entries(payload.memberAssignment).flatMap(([topic, numbers]) =>
      numbers.map((number) => `${topic}:${number}`),
    );
    report("assign", ...owned);
  });
  consumer.on(consumer.events.REBALANCING, () => report("revoke", ...owned));
  await consumer.subscribe({ topics: [settings.subscription], fromBeginning: true });
  await consumer.run({
    eachBatchAutoResolve: false,
    eachBatch: async ({ batch, resolveOffset }) => {
      for (const { offset } of leaving ? [] : batch.messages) {
        report("record", `${batch.topic}:${batch.partition}`, offset);
        resolveOffset(offset);
      }
    },
  });
  await terminated;
  // It has no event that comes before it leaves.
  leaving = true;
  report("revoke", ...owned);
  await consumer.disconnect();
}

const [operation, settings] = process.argv.slice(2);
if (operation === "member") {
  await member(JSON.parse(settings));
} else {
  const result = await { produce, consume }[operation](await json(process.stdin));
  console.log(JSON.stringify(result));
}
