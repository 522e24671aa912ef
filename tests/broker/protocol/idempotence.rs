//! Sequence numbers and epochs of idempotent producers.

use std::collections::BTreeSet;

use crate::support::{Batch, Client, Code, Target, Topic};

const OUT_OF_ORDER: Result<i64, Code> = Err(Code::OutOfOrderSequenceNumber);

/// A new producer on a new topic.
struct Producer {
    client: Client,
    topic: Topic,
    id: i64,
    _target: Target,
}

impl Producer {
    fn new() -> Self {
        let (target, mut client) = Target::start();
        Self {
            topic: client.create_topic(1, &[]),
            id: client.new_producer_id(),
            client,
            _target: target,
        }
    }

    fn send(&mut self, epoch: i16, sequence: i32, count: usize) -> Result<i64, Code> {
        let batch = Batch::counted(count)
            .producer(self.id, epoch, sequence)
            .encode();
        self.client.produce(&self.topic, 0, &batch)
    }

    /// Appends a record that belongs to no producer.
    fn interleave(&mut self) {
        self.client.fill(&self.topic, 0, 1, 10);
    }
}

#[test]
fn a_retry_of_one_of_the_last_five_batches_gets_its_original_offset() {
    let mut producer = Producer::new();
    let mut offsets = Vec::new();
    for sequence in (0..12).step_by(2) {
        offsets.push((sequence, producer.send(0, sequence, 2).unwrap()));
        producer.interleave();
    }
    for &(sequence, offset) in &offsets[1..] {
        assert_eq!(producer.send(0, sequence, 2), Ok(offset));
    }
    assert_eq!(
        producer.send(0, 0, 2),
        OUT_OF_ORDER,
        "the sixth is forgotten"
    );
    assert_eq!(producer.send(0, 12, 1), Ok(18));
}

#[test]
fn a_gap_or_an_overlap_is_out_of_order() {
    let mut producer = Producer::new();
    assert_eq!(producer.send(0, 0, 3), Ok(0));
    assert_eq!(producer.send(0, 4, 1), OUT_OF_ORDER);
    assert_eq!(producer.send(0, 2, 2), OUT_OF_ORDER);
    assert_eq!(producer.send(0, 0, 2), OUT_OF_ORDER);
    assert_eq!(producer.send(0, 3, 1), Ok(3));
}

#[test]
fn an_unknown_producer_may_start_anywhere_once_the_partition_has_records() {
    let mut producer = Producer::new();
    producer.interleave();
    assert_eq!(producer.send(0, 500, 2), Ok(1));
    assert_eq!(producer.send(0, 502, 1), Ok(3));
}

#[test]
fn sequences_wrap_inside_a_batch() {
    let mut producer = Producer::new();
    producer.interleave();
    assert_eq!(producer.send(0, i32::MAX - 1, 4), Ok(1));
    assert_eq!(producer.send(0, i32::MAX - 1, 4), Ok(1));
    assert_eq!(producer.send(0, 0, 1), OUT_OF_ORDER);
    assert_eq!(producer.send(0, 2, 1), Ok(5));
}

#[test]
fn sequences_wrap_between_batches() {
    let mut producer = Producer::new();
    producer.interleave();
    assert_eq!(producer.send(0, i32::MAX - 1, 2), Ok(1));
    assert_eq!(producer.send(0, 0, 1), Ok(3));
}

#[test]
fn a_newer_epoch_starts_at_0_and_fences_the_older() {
    let mut producer = Producer::new();
    assert_eq!(producer.send(0, 0, 2), Ok(0));
    assert_eq!(producer.send(1, 2, 1), OUT_OF_ORDER);
    assert_eq!(producer.send(1, 0, 2), Ok(2));
    assert_eq!(producer.send(0, 2, 1), Err(Code::InvalidProducerEpoch));
    assert_eq!(producer.send(0, 0, 2), Err(Code::InvalidProducerEpoch));
}

#[test]
fn producers_on_different_connections_get_different_ids() {
    let (target, _client) = Target::start();
    let mut clients: Vec<_> = (0..2 * Target::SHARDS).map(|_| target.connect()).collect();
    let ids: BTreeSet<_> = clients.iter_mut().map(Client::new_producer_id).collect();
    assert_eq!(ids.len(), clients.len());
}
