//! An idempotent producer that keeps its pipeline full and remembers every batch's fate.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::ProduceRequest;

use super::{Batch, Client, KIB, MIB, Topic, batch, outcome, request};

/// As many as a broker remembers for each producer and partition.
const IN_FLIGHT_MAX: usize = 5;
/// Batches from this size go around the journal.
const LARGE: usize = 128 * KIB;

pub struct Producer {
    topic: Topic,
    id: i64,
    rng: Rng,
    noise: Bytes,
    next_sequences: Vec<i32>,
    last_offsets: Vec<i64>,
    /// Each request's batches, oldest request first.
    unacknowledged: VecDeque<Vec<(i32, Bytes)>>,
    acknowledged: Vec<(i32, i64, Bytes)>,
}

impl Producer {
    pub fn new(client: &mut Client, topic: &Topic, partitions: i32, seed: u64) -> Self {
        Self {
            topic: topic.clone(),
            id: client.new_producer_id(),
            rng: Rng::with_seed(seed),
            noise: batch::noise(seed as usize, MIB),
            next_sequences: vec![0; partitions as usize],
            last_offsets: vec![-1; partitions as usize],
            unacknowledged: VecDeque::new(),
            acknowledged: Vec::new(),
        }
    }

    /// Produces until the connection breaks, adding the small batches acknowledged to `small_bytes`.
    pub fn run_until_cut_off(&mut self, mut client: Client, small_bytes: &AtomicUsize) {
        loop {
            match self.step(&mut client) {
                Ok(bytes) => small_bytes.fetch_add(bytes, Ordering::Relaxed),
                Err(error) => return assert_ne!(error.kind(), ErrorKind::WouldBlock, "stuck"),
            };
        }
    }

    /// Sends again what was not acknowledged, and returns how many requests that was.
    pub fn resend(&mut self, client: &mut Client) -> usize {
        let count = self.unacknowledged.len();
        for batches in &self.unacknowledged {
            client.send(&request::produce(&self.topic, batches.clone()));
        }
        for _ in 0..count {
            self.receive(client).unwrap();
        }
        count
    }

    /// The partition, base offset and bytes of each batch acknowledged since the last call.
    pub fn take_acknowledged(&mut self) -> Vec<(i32, i64, Bytes)> {
        std::mem::take(&mut self.acknowledged)
    }

    fn step(&mut self, client: &mut Client) -> io::Result<usize> {
        while self.unacknowledged.len() < IN_FLIGHT_MAX {
            let count = self.rng.usize(1..=3);
            let partitions = self
                .rng
                .choose_multiple(0..self.next_sequences.len(), count);
            let batches: Vec<_> = partitions
                .into_iter()
                .map(|index| (index as i32, self.next_batch(index)))
                .collect();
            self.unacknowledged.push_back(batches.clone());
            client.try_send(&request::produce(&self.topic, batches))?;
        }
        self.receive(client)
    }

    fn next_batch(&mut self, partition: usize) -> Bytes {
        let size = match self.rng.u8(..100) {
            0..60 => self.rng.usize(1..600),
            60..96 => self.rng.usize(KIB..60 * KIB),
            _ => self.rng.usize(LARGE..3 * LARGE),
        };
        let count = self.rng.usize(1..=4);
        let values = (0..count).map(|_| {
            let start = self.rng.usize(..self.noise.len() - size);
            self.noise.slice(start..start + size / count)
        });
        let sequence = &mut self.next_sequences[partition];
        let batch = Batch::of(values).producer(self.id, 0, *sequence).encode();
        *sequence += count as i32;
        batch
    }

    /// Takes one reply, and returns the bytes in its small batches.
    fn receive(&mut self, client: &mut Client) -> io::Result<usize> {
        let replies = client
            .try_receive::<ProduceRequest>()?
            .responses
            .remove(0)
            .partition_responses;
        let mut small_bytes = 0;
        for (partition, batch) in self.unacknowledged.pop_front().unwrap() {
            let reply = replies
                .iter()
                .find(|reply| reply.index == partition)
                .unwrap();
            let offset = outcome(reply.error_code, reply.base_offset)
                .unwrap_or_else(|code| panic!("partition {partition}: {code:?}"));
            let last = std::mem::replace(&mut self.last_offsets[partition as usize], offset);
            assert!(
                offset > last,
                "partition {partition}: offset {offset} after {last}"
            );
            small_bytes += if batch.len() < LARGE { batch.len() } else { 0 };
            self.acknowledged.push((partition, offset, batch));
        }
        Ok(small_bytes)
    }
}
