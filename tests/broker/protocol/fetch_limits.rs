//! Byte limits on a fetch whose partitions lie on different shards (KIP-74).

use bytes::Bytes;

use crate::support::{Client, KIB, MIB, Stored, Target, Topic, request};

const PARTITIONS: i32 = 2 * Target::SHARDS as i32;
const BATCHES: usize = 6;

#[derive(Clone, Copy)]
pub enum Source {
    /// The reply must be as full as the limits allow.
    Memory,
    /// The reply may stop where one read of the disk ended.
    Disk,
}

/// A topic whose partition 0 is empty and whose others hold batches of one size.
pub struct Filled {
    topic: Topic,
    logs: Vec<Vec<Bytes>>,
    batch_len: usize,
}

impl Filled {
    /// One topic of batches small enough for the journal, and one of batches that go around it.
    pub fn small_and_large(client: &mut Client) -> [Self; 2] {
        [KIB, 150 * KIB].map(|value_len| {
            let topic = client.create_topic(PARTITIONS, &[]);
            let mut logs = vec![vec![]];
            logs.extend(
                (1..PARTITIONS).map(|index| client.fill(&topic, index, BATCHES, value_len)),
            );
            Self {
                batch_len: logs[1][0].len(),
                topic,
                logs,
            }
        })
    }

    /// How many whole batches each partition gave, in request order.
    #[track_caller]
    fn fetch(
        &self,
        client: &mut Client,
        order: &[i32],
        each_max: usize,
        total_max: usize,
    ) -> Vec<usize> {
        let positions = order.iter().map(|&partition| (partition, 0));
        let replies = client.fetch_with(&request::fetch_limited(
            &self.topic,
            positions,
            each_max,
            total_max,
        ));
        assert_eq!(
            replies
                .iter()
                .map(|reply| reply.partition_index)
                .collect::<Vec<_>>(),
            order
        );
        let sizes = || {
            replies
                .iter()
                .map(|reply| reply.records.as_ref().unwrap().len())
        };
        assert!(sizes().all(|size| size <= each_max.max(self.batch_len)));
        assert!(sizes().sum::<usize>() <= total_max.max(self.batch_len));

        let counts = replies.iter().map(|reply| {
            let sent = &self.logs[reply.partition_index as usize];
            assert_eq!(reply.high_watermark, sent.len() as i64);
            let batches = Stored::in_reply(reply).unwrap();
            assert!(
                batches
                    .iter()
                    .zip(sent)
                    .all(|(stored, sent)| stored.is(sent))
            );
            batches.len()
        });
        counts.collect()
    }

    pub fn check_limits(&self, client: &mut Client, source: Source) {
        const AMPLE: usize = 50 * MIB;
        let one = self.batch_len;
        for first in 1..PARTITIONS {
            let order: Vec<_> = [0]
                .into_iter()
                .chain(first..PARTITIONS)
                .chain(1..first)
                .collect();
            let mut fetch = |each_max, total_max| self.fetch(client, &order, each_max, total_max);
            // The first batch of the first partition that has one comes whole, whatever the limits.
            for (each_max, total_max) in [(1, 1), (0, 0), (1, AMPLE), (AMPLE, 1), (AMPLE, one)] {
                let counts = fetch(each_max, total_max);
                assert_eq!(
                    counts,
                    [0, 1, 0, 0, 0, 0, 0, 0],
                    "limits {each_max} and {total_max}"
                );
            }
            // The budget is spent in request order.
            for (each_max, total_max, full) in [
                (2 * one, AMPLE, [0, 2, 2, 2, 2, 2, 2, 2]),
                (3 * one - 1, AMPLE, [0, 2, 2, 2, 2, 2, 2, 2]),
                (2 * one, 5 * one, [0, 2, 2, 1, 0, 0, 0, 0]),
                (AMPLE, 8 * one + one / 2, [0, BATCHES, 2, 0, 0, 0, 0, 0]),
            ] {
                let counts = fetch(each_max, total_max);
                match source {
                    Source::Memory => assert_eq!(counts, full),
                    Source::Disk => assert!(counts[1] > 0, "{counts:?}"),
                }
            }
        }
    }
}

#[test]
fn limits_span_the_request_and_the_first_batch_comes_whole() {
    let (_target, mut client) = Target::start();
    for filled in Filled::small_and_large(&mut client) {
        filled.check_limits(&mut client, Source::Memory);
    }
}
