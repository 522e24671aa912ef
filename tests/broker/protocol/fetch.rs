//! What a fetch returns at each place in and around the log.

use crate::support::request::{self, BY_NAME};
use crate::support::{Code, Stored, Target, Topic, batch};

#[test]
fn an_offset_inside_a_batch_returns_that_batch_first() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for _ in 0..3 {
        client.produce(&topic, 0, &batch::counted(4)).unwrap();
    }
    for offset in 0..12 {
        let batches = client.fetch(&topic, 0, offset).unwrap();
        let bases: Vec<_> = batches.iter().map(Stored::base_offset).collect();
        assert_eq!(bases, [0, 4, 8][offset as usize / 4..]);
    }
}

#[test]
fn an_empty_reply_still_gives_the_logs_bounds() {
    const READ_COMMITTED: i8 = 1;
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    client.fill(&topic, 0, 5, 50);
    client.delete_records(&topic, 0, 2).unwrap();
    for isolation in [0, READ_COMMITTED] {
        let request = request::fetch(&topic, [(0, 5)]).with_isolation_level(isolation);
        let reply = client.fetch_with(&request).remove(0);
        assert_eq!(Stored::in_reply(&reply), Ok(vec![]));
        assert_eq!(
            (
                reply.log_start_offset,
                reply.last_stable_offset,
                reply.high_watermark
            ),
            (2, 5, 5)
        );
        assert_eq!(reply.preferred_read_replica, -1);
        assert!(reply.aborted_transactions.unwrap_or_default().is_empty());
    }
    let committed = request::fetch(&topic, [(0, 2)]).with_isolation_level(READ_COMMITTED);
    assert_eq!(
        Stored::in_reply(&client.fetch_with(&committed)[0])
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn only_an_offset_outside_the_log_is_out_of_range() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    assert_eq!(client.fetch(&topic, 0, 0), Ok(vec![]));
    client.fill(&topic, 0, 2, 50);
    assert_eq!(client.fetch(&topic, 0, 2), Ok(vec![]));
    for offset in [3, i64::MAX, -1, i64::MIN] {
        assert_eq!(
            client.fetch(&topic, 0, offset),
            Err(Code::OffsetOutOfRange),
            "{offset}"
        );
    }
}

#[test]
fn an_unknown_topic_is_reported_by_name_or_by_id() {
    let (_target, mut client) = Target::start();
    let request = request::fetch(&Topic::missing(), [(0, 0)]);
    for (version, code) in [
        (4, Code::UnknownTopicOrPartition),
        (BY_NAME, Code::UnknownTopicOrPartition),
        (BY_NAME + 1, Code::UnknownTopicId),
    ] {
        let response = client.call_at(version, &request);
        assert_eq!(
            Stored::in_reply(&response.responses[0].partitions[0]),
            Err(code)
        );
    }
}

#[test]
fn each_partition_of_a_request_has_its_own_outcome() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(4, &[]);
    for partition in 0..4 {
        client.fill(&topic, partition, 3, 50);
    }
    let replies = client.fetch_with(&request::fetch(
        &topic,
        [(3, 0), (9, 0), (1, 7), (0, 2), (2, 3)],
    ));
    let batches_from = |index| {
        let reply = replies
            .iter()
            .find(|reply| reply.partition_index == index)
            .unwrap();
        Stored::in_reply(reply).map(|batches| batches.len())
    };
    assert_eq!([0, 2, 3].map(batches_from), [Ok(1), Ok(0), Ok(3)]);
    assert_eq!(batches_from(1), Err(Code::OffsetOutOfRange));
    assert_eq!(batches_from(9), Err(Code::UnknownTopicOrPartition));
}
