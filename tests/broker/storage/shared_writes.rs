//! Records that one shard's journal holds for another.

use bytes::Bytes;

use crate::support::{Batch, Broker, Client, Setup, Topic, batch, request};

const PARTITIONS: i32 = 4;

/// Sends one small batch to every partition in each request, so that all shards write at once.
fn write_rounds(client: &mut Client, topic: &Topic, sent: &mut Vec<Bytes>) {
    let first = sent.len();
    sent.extend((first..first + 20).map(|seed| Batch::of([batch::noise(seed, 1000)]).encode()));
    for batch in &sent[first..] {
        client.send(&request::produce(
            topic,
            (0..PARTITIONS).map(|it| (it, batch.clone())),
        ));
    }
    for offset in first..sent.len() {
        assert_eq!(client.receive_offset(), Ok(offset as i64));
    }
}

fn shared_writes(broker: &Broker) -> usize {
    broker.metric_total("ringmill_journal_shared_writes_total")
}

#[test]
fn they_survive_a_kill_after_the_journals_have_wrapped() {
    let mut setup = Setup::new(PARTITIONS as usize);
    let broker = setup.start();
    let (mut client, mut sent) = (broker.connect(), Vec::new());
    let topic = client.create_topic(PARTITIONS, &[]);
    let has_wrapped = |bytes: &usize| *bytes > Setup::JOURNAL_BYTES;
    while !broker
        .metric("ringmill_journal_bytes_total")
        .iter()
        .any(has_wrapped)
    {
        (0..10).for_each(|_| write_rounds(&mut client, &topic, &mut sent));
    }
    assert!(shared_writes(&broker) > 0);
    broker.kill();

    setup.shards = 3;
    let broker = setup.start();
    let mut client = broker.connect();
    (0..PARTITIONS).for_each(|partition| client.assert_log(&topic, partition, &sent));
}

#[test]
fn there_are_none_with_sharing_off() {
    let setup = Setup::new(PARTITIONS as usize).set("journal.share.bytes", 0);
    let broker = setup.start();
    let (mut client, mut sent) = (broker.connect(), Vec::new());
    let topic = client.create_topic(PARTITIONS, &[]);
    (0..10).for_each(|_| write_rounds(&mut client, &topic, &mut sent));
    assert_eq!(shared_writes(&broker), 0);
}
