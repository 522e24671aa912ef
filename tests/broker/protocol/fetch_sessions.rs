//! Incremental fetches (KIP-227).

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::protocol::Message;

use crate::support::request::{self, BY_NAME};
use crate::support::{Client, Code, MIB, Session, Stored, Target, Topic, batch};

const PARTITIONS: i32 = 2 * Target::SHARDS as i32;

/// A session on an empty topic, and another connection.
fn start() -> (Target, Client, Topic, Session) {
    let (target, mut client) = Target::start();
    let topic = client.create_topic(PARTITIONS, &[]);
    let session = Session::open(target.connect(), &topic, PARTITIONS);
    assert_ne!(session.id, 0);
    (target, client, topic, session)
}

fn unchanged(topic: &Topic) -> FetchRequest {
    request::fetch(topic, [])
}

#[test]
fn only_partitions_with_news_are_answered_until_the_client_moves_on() {
    let (_target, mut producer, topic, mut session) = start();
    assert_eq!(session.counts(unchanged(&topic)), []);
    producer.fill(&topic, 5, 2, 50);
    assert_eq!(session.counts(request::long_poll(&topic, [])), [(5, 2)]);
    assert_eq!(session.counts(unchanged(&topic)), [(5, 2)]);
    assert_eq!(session.counts(request::fetch(&topic, [(5, 2)])), []);
    assert_eq!(session.counts(request::fetch(&topic, [(5, 1)])), [(5, 1)]);
}

/// Producers and consumers on every shard, so that the news and the fetch take different ways.
#[test]
fn an_acknowledged_record_is_in_the_very_next_fetch() {
    let (target, _client, topic, mut session) = start();
    let mut producers: Vec<_> = (0..Target::SHARDS + 1).map(|_| target.connect()).collect();
    let (mut ends, mut moved) = ([0; PARTITIONS as usize], None);
    for round in 0..200 {
        let written = round % ends.len();
        producers[round % (Target::SHARDS + 1)]
            .produce(&topic, written as i32, &batch::counted(1))
            .unwrap();
        assert_eq!(
            session.counts(request::fetch(&topic, moved)),
            [(written as i32, 1)]
        );
        ends[written] += 1;
        moved = Some((written as i32, ends[written]));
    }
}

/// No pause here, so that appends also land while the fetch is still being parked.
#[test]
fn an_empty_request_waits_for_any_partition_of_the_session() {
    let (_target, mut producer, topic, mut session) = start();
    let (mut ends, mut moved) = ([0; PARTITIONS as usize], None);
    for (round, written) in (0..PARTITIONS).cycle().take(200).enumerate() {
        session.send(request::long_poll(&topic, moved));
        assert!(round > 1 || session.client.stays_silent());
        producer
            .produce(&topic, written, &batch::counted(1))
            .unwrap();
        // Kafka may tell of the last round's high watermark only now.
        let mut counts = session.receive_counts();
        counts.retain(|&(_, count)| count > 0);
        assert_eq!(counts, [(written, 1)]);
        ends[written as usize] += 1;
        moved = Some((written, ends[written as usize]));
    }
}

#[test]
fn min_bytes_is_summed_and_a_wait_that_runs_out_returns_what_there_is() {
    let (_target, mut producer, topic, mut session) = start();
    let poll = request::long_poll(&topic, []).with_min_bytes(1500);
    producer.fill(&topic, 0, 1, 1000);
    assert_eq!(session.counts(poll.clone().with_max_wait_ms(50)), [(0, 1)]);
    session.send(poll);
    assert!(session.client.stays_silent());
    producer.fill(&topic, 1, 1, 1000);
    let mut counts = session.receive_counts();
    counts.sort_unstable();
    assert_eq!(counts, [(0, 1), (1, 1)]);
}

#[test]
fn a_forgotten_partition_is_silent_until_it_is_added_again() {
    let (_target, mut producer, topic, mut session) = start();
    let forgotten = ForgottenTopic::default()
        .with_topic_id(topic.id)
        .with_partitions(vec![2]);
    assert_eq!(
        session.counts(unchanged(&topic).with_forgotten_topics_data(vec![forgotten])),
        []
    );
    producer.fill(&topic, 2, 1, 50);
    producer.fill(&topic, 3, 1, 50);
    assert_eq!(session.counts(request::long_poll(&topic, [])), [(3, 1)]);
    assert_eq!(
        session.counts(request::fetch(&topic, [(2, 1), (3, 1)])),
        [(2, 0)]
    );
}

#[test]
fn a_tight_limit_goes_round_the_partitions() {
    let (_target, mut producer, topic, mut session) = start();
    for index in 0..PARTITIONS {
        producer.fill(&topic, index, 1, 1000);
    }
    let mut served = Vec::new();
    for _ in 0..PARTITIONS {
        let counts = session.counts(request::fetch_limited(&topic, [], MIB, 1));
        served.extend(
            counts
                .iter()
                .filter(|(_, count)| *count > 0)
                .map(|(index, _)| *index),
        );
    }
    served.sort_unstable();
    assert_eq!(served, Vec::from_iter(0..PARTITIONS));
}

#[test]
fn a_new_log_start_is_news_and_an_error_is_repeated() {
    let (_target, mut admin, topic, mut session) = start();
    admin.fill(&topic, 1, 3, 50);
    assert_eq!(session.counts(request::fetch(&topic, [(1, 3)])), [(1, 0)]);
    admin.delete_records(&topic, 1, 2).unwrap();
    let [moved] = &session.call(unchanged(&topic)).unwrap()[..] else {
        panic!("one partition has news")
    };
    assert_eq!((moved.partition_index, moved.log_start_offset), (1, 2));
    for asked in [Some((1, 0)), None] {
        let replies = session.call(request::long_poll(&topic, asked)).unwrap();
        assert_eq!(
            Vec::from_iter(replies.iter().map(Stored::in_reply)),
            [Err(Code::OffsetOutOfRange)]
        );
    }
}

#[test]
fn deleting_the_topic_ends_the_wait() {
    let (_target, mut admin, topic, mut session) = start();
    session.send(request::long_poll(&topic, []));
    assert!(session.client.stays_silent());
    admin.delete_topic(&topic).unwrap();
    assert!(
        session
            .receive()
            .unwrap()
            .iter()
            .any(|reply| reply.error_code != 0)
    );
    let replies = session.call(unchanged(&topic)).unwrap();
    assert_eq!(
        replies.iter().filter(|reply| reply.error_code != 0).count(),
        PARTITIONS as usize
    );
}

#[test]
fn a_wrong_id_epoch_or_way_of_naming_is_refused_and_the_session_goes_on() {
    let (_target, _client, topic, mut session) = start();
    let newest = FetchRequest::VERSIONS.max;
    for (version, id, epoch, expected) in [
        (newest, session.id ^ 1, 1, Code::FetchSessionIdNotFound),
        (newest, session.id, 2, Code::InvalidFetchSessionEpoch),
        (BY_NAME, session.id, 1, Code::FetchSessionTopicIdError),
    ] {
        let request = unchanged(&topic)
            .with_session_id(id)
            .with_session_epoch(epoch);
        assert_eq!(
            session.client.call_at(version, &request).error_code,
            expected.code()
        );
    }
    assert_eq!(session.counts(unchanged(&topic)), []);
}

#[test]
fn a_full_fetch_ends_the_session_that_it_names() {
    let (target, _client, topic, _session) = start();
    for epoch in [-1, 0] {
        let mut session = Session::open(target.connect(), &topic, PARTITIONS);
        let request = request::fetch(&topic, [(0, 0)])
            .with_session_id(session.id)
            .with_session_epoch(epoch);
        let response = session.client.call(&request);
        assert_eq!(response.responses[0].partitions.len(), 1);
        assert_eq!(response.session_id != 0, epoch == 0);
        assert_eq!(
            session.call(unchanged(&topic)),
            Err(Code::FetchSessionIdNotFound)
        );
    }
}
