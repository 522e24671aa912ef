//! DescribeLogDirs, DescribeTopicPartitions and DescribeProducers.

use kafka_protocol::messages::describe_topic_partitions_request::Cursor;

use crate::support::request::{self, topic_name};
use crate::support::{Batch, Client, Code, Target, Topic, batch, outcome};

#[test]
fn log_dirs_give_the_bytes_of_the_partitions_asked_for() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(4, &[]);
    let mut expected: Vec<_> = (0..4)
        .map(|index| {
            let batches = client.fill(&topic, index, index as usize, 700);
            (index, batches.iter().map(|batch| batch.len() as i64).sum())
        })
        .collect();
    let mut sizes = |request: kafka_protocol::messages::DescribeLogDirsRequest| {
        let dir = client.call(&request).results.remove(0);
        assert!(
            dir.error_code == 0 && dir.log_dir.starts_with('/'),
            "{dir:?}"
        );
        let own = dir
            .topics
            .iter()
            .filter(|listed| listed.name.as_str() == topic.name);
        let mut sizes: Vec<(i32, i64)> = (own.flat_map(|listed| &listed.partitions))
            .map(|partition| (partition.partition_index, partition.partition_size))
            .collect();
        sizes.sort_unstable();
        sizes
    };
    assert_eq!(
        sizes(request::log_dirs(&topic, &[]).with_topics(None)),
        expected
    );
    expected.retain(|(index, _)| index % 2 == 1);
    assert_eq!(
        sizes(request::log_dirs(&topic, &[3, 1, 3, 9, -1])),
        expected
    );
    assert_eq!(sizes(request::log_dirs(&Topic::missing(), &[0])), []);
}

/// Follows the cursor to the end. Each page is a list of topics and their partitions.
fn pages(client: &mut Client, names: &[&str], limit: i32) -> Vec<Vec<(String, i32)>> {
    let mut request = request::topic_partitions(names).with_response_partition_limit(limit);
    let mut pages = Vec::new();
    loop {
        let response = client.call(&request);
        let rows = response.topics.iter().flat_map(|topic| {
            let name = topic.name.as_ref().unwrap();
            (topic.partitions.iter()).map(|partition| (name.to_string(), partition.partition_index))
        });
        pages.push(rows.collect());
        let Some(next) = response.next_cursor else {
            return pages;
        };
        request.cursor = Some(
            Cursor::default()
                .with_topic_name(next.topic_name)
                .with_partition_index(next.partition_index),
        );
    }
}

#[test]
fn pages_of_any_size_give_every_partition_once_and_in_order() {
    let (_target, mut client) = Target::start();
    let (mut names, mut all) = (Vec::new(), Vec::new());
    for count in [3, 1, 4] {
        let name = client.create_topic(count, &[]).name;
        all.extend((0..count).map(|index| (name.clone(), index)));
        names.insert(0, name);
    }
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    for limit in 1..10 {
        let mut pages = pages(&mut client, &names, limit);
        // After a full page, Kafka may need an empty one to find the end.
        pages.pop_if(|page| page.is_empty());
        assert_eq!(
            pages,
            Vec::from_iter(all.chunks(limit as usize)),
            "limit {limit}"
        );
    }
    let mut everything = pages(&mut client, &[], 3).concat();
    everything.retain(|(name, _)| names.contains(&&**name));
    assert_eq!(everything, all);
}

#[test]
fn bad_topics_and_cursors_are_refused() {
    let (_target, mut client) = Target::start();
    let (topic, missing) = (client.create_topic(1, &[]), Topic::missing());
    let cursor = |name, index| {
        Some(
            Cursor::default()
                .with_topic_name(topic_name(name))
                .with_partition_index(index),
        )
    };
    for (name, cursor, expected) in [
        (&*missing.name, None, Code::UnknownTopicOrPartition),
        ("no/such", None, Code::InvalidTopicException),
        (&topic.name, cursor(&missing.name, 0), Code::InvalidRequest),
        (&topic.name, cursor(&topic.name, -1), Code::InvalidRequest),
    ] {
        let response = client.call(&request::topic_partitions(&[name]).with_cursor(cursor));
        assert_eq!(response.topics[0].error_code, expected.code(), "{name}");
    }
    assert!(client.describe(&missing.name).is_err());
}

#[test]
fn producers_are_described_by_their_last_batch() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(2, &[]);
    let (first, second, now) = (
        client.new_producer_id(),
        client.new_producer_id(),
        batch::now_ms(),
    );
    for (id, epoch, sequence, timestamp) in [
        (first, 0, 0, now - 3),
        (second, 4, 0, now - 2),
        (first, 0, 3, now - 1),
    ] {
        let batch = Batch::counted(3)
            .producer(id, epoch, sequence)
            .timestamps([timestamp; 3]);
        client.produce(&topic, 1, &batch.encode()).unwrap();
    }
    client.fill(&topic, 0, 1, 50);
    let mut producers = |topic: &Topic, index| {
        let found = client
            .call(&request::producers(topic, index))
            .topics
            .remove(0)
            .partitions
            .remove(0);
        let mut states: Vec<_> = (found.active_producers.iter())
            .inspect(|state| {
                assert_eq!(
                    (state.coordinator_epoch, state.current_txn_start_offset),
                    (-1, -1)
                )
            })
            .map(|state| {
                (
                    state.producer_id.0,
                    state.producer_epoch,
                    state.last_sequence,
                    state.last_timestamp,
                )
            })
            .collect();
        states.sort_unstable();
        outcome(found.error_code, states)
    };
    assert_eq!(producers(&topic, 0), Ok(vec![]));
    assert_eq!(
        producers(&topic, 1),
        Ok(vec![(first, 0, 5, now - 1), (second, 4, 2, now - 2)])
    );
    assert_eq!(producers(&topic, 2), Err(Code::UnknownTopicOrPartition));
    assert_eq!(
        producers(&Topic::missing(), 0),
        Err(Code::UnknownTopicOrPartition)
    );
}
