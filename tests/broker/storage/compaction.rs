//! Compaction as a client sees it, with kills in the middle.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::records::Record;

use crate::support::batch::{self, CODECS};
use crate::support::configs::SET;
use crate::support::{Batch, Client, Code, HOUR_MS, Setup, Topic, wait_until};

const COMPACTED: [(&str, &str); 3] = [
    ("cleanup.policy", "compact"),
    ("segment.bytes", "8192"),
    ("min.cleanable.dirty.ratio", "0.01"),
];

/// The last offset and value of each key.
type Table = BTreeMap<Bytes, (i64, Option<Bytes>)>;

fn eager_cleaner(shards: usize) -> Setup {
    Setup::new(shards).set("log.cleaner.backoff.ms", 1)
}

fn keyed(pairs: &[(Bytes, Option<Bytes>)]) -> Batch {
    let mut batch = Batch::counted(pairs.len());
    for (record, (key, value)) in batch.records.iter_mut().zip(pairs) {
        (record.key, record.value) = (Some(key.clone()), value.clone());
    }
    batch
}

/// Writes a batch in a random codec, with some tombstones.
fn write_some(client: &mut Client, topic: &Topic, rng: &mut Rng, table: &mut Table) {
    let mut pair = |_| {
        let value = (rng.u8(..10) > 0).then(|| batch::noise(rng.usize(..), 100));
        (Bytes::from(format!("key-{}", rng.u8(..200))), value)
    };
    let pairs: Vec<_> = (0..20).map(&mut pair).collect();
    let batch = keyed(&pairs).codec(CODECS[rng.usize(..CODECS.len())]);
    let base = client.produce(topic, 0, &batch.encode()).unwrap();
    table.extend(
        (base..)
            .zip(pairs)
            .map(|(offset, (key, value))| (key, (offset, value))),
    );
}

/// As a consumer reads: a reply may start after a gap, or inside one.
fn read_records(client: &mut Client, topic: &Topic) -> Vec<Record> {
    let (mut records, mut offset, end) = (Vec::new(), 0, client.end_offset(topic, 0));
    while offset < end {
        let batches = client.fetch(topic, 0, offset).unwrap();
        assert!(
            batches.len() == 1 || batches.iter().all(|it| !it.records().is_empty()),
            "a consumer gets an empty batch only by itself"
        );
        records.extend(batches.iter().flat_map(|it| it.records()));
        offset = batches.last().expect("a read makes progress").next_offset();
    }
    records
}

/// Also returns how many records the log has.
fn read_table(client: &mut Client, topic: &Topic) -> (Table, usize) {
    let records = read_records(client, topic);
    assert!(records.is_sorted_by(|a, b| a.offset < b.offset));
    let table = records
        .iter()
        .map(|it| (it.key.clone().unwrap(), (it.offset, it.value.clone())));
    (table.collect(), records.len())
}

#[test]
fn a_kill_during_compaction_loses_no_latest_value() {
    let mut setup = eager_cleaner(2);
    let mut broker = setup.start();
    let topic = broker.connect().create_topic(1, &COMPACTED);
    let (mut rng, mut table, mut written) = (Rng::with_seed(1), Table::new(), 0);
    for round in 0..30 {
        let mut client = broker.connect();
        for _ in 0..rng.usize(5..30) {
            write_some(&mut client, &topic, &mut rng, &mut table);
            written += 20;
        }
        // Not a wait for anything: it varies where in a pass the kill lands.
        std::thread::sleep(Duration::from_micros(rng.u64(..5_000)));
        broker.kill();
        setup.shards = 1 + round % 2;
        broker = setup.start();
        assert_eq!(read_table(&mut broker.connect(), &topic).0, table);
    }
    let mut client = broker.connect();
    wait_until("little more than the table is left", || {
        read_table(&mut client, &topic).1 < 400
    });
    assert_eq!(client.end_offset(&topic, 0), written);
}

#[test]
fn tombstones_stay_and_young_records_wait_for_the_lag() {
    let broker = eager_cleaner(1).start();
    let mut client = broker.connect();
    let lag = HOUR_MS.to_string();
    let topic = client.create_topic(
        1,
        &[&COMPACTED[..], &[("min.compaction.lag.ms", &lag)]].concat(),
    );
    let mut unkeyed = Batch::counted(1);
    unkeyed.records[0].key = None;
    assert_eq!(
        client.produce(&topic, 0, &unkeyed.encode()),
        Err(Code::InvalidRecord)
    );

    // Each value fills a segment.
    let (big, old) = (Some(batch::noise(1, 8000)), batch::now_ms() - 2 * HOUR_MS);
    for (key, value, is_old) in [
        ("deleted", &big, true),
        ("deleted", &None, true),
        ("filler", &big, true),
        ("young", &big, false),
        ("young", &big, false),
        ("last", &big, false),
    ] {
        let batch = keyed(&[(key.into(), value.clone())]);
        let batch = batch.timestamps([if is_old { old } else { batch::now_ms() }]);
        client.produce(&topic, 0, &batch.encode()).unwrap();
    }
    let expect = |client: &mut Client, offsets: &[i64]| {
        wait_until(&format!("{offsets:?} are left"), || {
            let records = read_records(client, &topic).into_iter();
            records.map(|it| it.offset).eq(offsets.iter().copied())
        });
    };
    expect(&mut client, &[1, 2, 3, 4, 5]);
    client.edit(topic.resource(), &[(SET, "min.compaction.lag.ms", "0")]);
    expect(&mut client, &[1, 2, 4, 5]);
}

#[test]
fn a_tombstone_goes_after_its_retention() {
    let broker = eager_cleaner(1).start();
    let mut client = broker.connect();
    let topic = client.create_topic(
        1,
        &[&COMPACTED[..], &[("delete.retention.ms", "50")]].concat(),
    );
    let big = Some(batch::noise(1, 8000));
    for (key, value) in [
        ("deleted", &big),
        ("deleted", &None),
        ("a", &big),
        ("b", &big),
    ] {
        let batch = keyed(&[(key.into(), value.clone())]);
        client.produce(&topic, 0, &batch.encode()).unwrap();
    }
    wait_until("the key is gone", || {
        read_table(&mut client, &topic).0.into_keys().eq(["a", "b"])
    });
}

#[test]
fn one_pass_covers_more_keys_than_a_shards_part_of_the_memory_holds() {
    const KEYS: usize = 200_000;
    let broker = eager_cleaner(16).set("memory", "512MiB").start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let pairs = Vec::from_iter((0..KEYS).map(|key| (key.to_string().into(), Some("v".into()))));
    for some in pairs.chunks(10_000).chain(pairs.chunks(10_000)) {
        client.produce(&topic, 0, &keyed(some).encode()).unwrap();
    }
    let compact = [
        (SET, "cleanup.policy", "compact"),
        (SET, "max.compaction.lag.ms", "1"),
    ];
    client.edit(topic.resource(), &compact);
    let passes = || broker.metric_total("ringmill_compactions_total");
    wait_until("a pass has ended", || passes() > 0);
    assert_eq!(
        (read_records(&mut client, &topic).len(), passes()),
        (KEYS, 1)
    );
}
