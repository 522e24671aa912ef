//! What is refused, with which error. None of it changes anything.

use super::PROTOCOLS;
use crate::support::transaction::Transactor;
use crate::support::{Batch, Code, Target, Topic, is_outside, outcome};

#[test]
fn a_zombie_is_fenced_and_its_transaction_aborted() {
    let (_target, mut client) = Target::start();
    let client = &mut client;
    for is_new in PROTOCOLS {
        let (topic, group) = (client.create_topic(2, &[]), client.new_group());
        let mut zombie = Transactor::new(client, is_new);
        zombie.write(client, &topic, 0, "zombie").unwrap();
        let mut heir = zombie.clone();
        heir.init(client).unwrap();
        heir.write(client, &topic, 0, "heir").unwrap();

        let version = if is_new { 13 } else { 11 };
        for partition in [0, 1] {
            let written = zombie.write_at(client, version, &topic, partition, "late");
            assert_eq!(written, Err(Code::InvalidProducerEpoch));
        }
        assert_eq!(
            zombie.add_at(client, 3, &topic, 1),
            Err(Code::ProducerFenced)
        );
        assert_eq!(
            zombie.add_at(client, 1, &topic, 1),
            Err(Code::InvalidProducerEpoch)
        );
        assert_eq!(
            zombie.add_offsets_at(client, 4, &group),
            Err(Code::ProducerFenced)
        );
        let offset = zombie.offset_request(&group, &topic, 1);
        assert_eq!(
            client.commit_in_transaction(4 + i16::from(is_new), &offset),
            Err(Code::InvalidProducerEpoch)
        );
        assert_eq!(zombie.end(client, true), Err(Code::ProducerFenced));
        assert_eq!(zombie.end(client, false), Err(Code::ProducerFenced));

        heir.end(client, true).unwrap();
        assert_eq!(client.read_settled(&topic, 0), ["heir"]);
        assert_eq!(
            (
                client.end_offset(&topic, 1),
                client.stable_offset(&group, &topic)
            ),
            (0, Ok(-1))
        );
    }
}

#[test]
fn a_write_outside_a_transaction_is_refused() {
    let (_target, mut client) = Target::start();
    let client = &mut client;
    let (topic, mut producer) = (client.create_topic(2, &[]), Transactor::new(client, false));
    assert_eq!(
        producer.write_at(client, 10, &topic, 0, "early"),
        Err(Code::InvalidTxnState)
    );
    assert_eq!(
        producer.write_at(client, 11, &topic, 0, "early"),
        Err(Code::TransactionAbortable)
    );
    producer.write(client, &topic, 0, "inside").unwrap();
    assert_eq!(
        producer.write_at(client, 10, &topic, 1, "beside"),
        Err(Code::InvalidTxnState)
    );

    let plain = Batch::counted(1).producer(producer.producer_id.0, producer.epoch, 1);
    assert_eq!(
        client.produce(&topic, 0, &plain.encode()),
        Err(Code::InvalidTxnState)
    );
    client.send(
        &producer
            .produce_request(&topic, 0, "nameless")
            .with_transactional_id(None),
    );
    assert_eq!(
        client.receive_offset(),
        Err(Code::TransactionalIdAuthorizationFailed)
    );

    producer.end(client, true).unwrap();
    producer.await_state(client, "CompleteCommit");
    assert_eq!(
        producer.write_at(client, 10, &topic, 0, "late"),
        Err(Code::InvalidTxnState)
    );
    assert_eq!(client.read_settled(&topic, 0), ["inside"]);
    assert_eq!([0, 1].map(|it| client.end_offset(&topic, it)), [2, 0]);
}

#[test]
fn a_late_request_cannot_touch_the_next_transaction_under_kip_890() {
    let (_target, mut client) = Target::start();
    let client = &mut client;
    let (topic, mut producer) = (client.create_topic(1, &[]), Transactor::new(client, true));
    producer.write(client, &topic, 0, "first").unwrap();
    let mut late = producer.clone();
    producer.end(client, true).unwrap();
    producer.write(client, &topic, 0, "second").unwrap();
    assert_eq!(
        late.write(client, &topic, 0, "late"),
        Err(Code::InvalidProducerEpoch)
    );
    assert_eq!(late.end(client, true), Err(Code::ProducerFenced));
    producer.end(client, false).unwrap();
    assert_eq!(client.read_settled(&topic, 0), ["first"]);
}

#[test]
fn a_timeout_must_be_within_the_maximum() {
    let (_target, mut client) = Target::start();
    let mut producer = Transactor::unknown(true);
    for timeout_ms in [900_001, 0, -1] {
        producer.timeout_ms = timeout_ms;
        assert_eq!(
            producer.init(&mut client),
            Err(Code::InvalidTransactionTimeout)
        );
    }
    assert_eq!(
        producer.describe(&mut client).err(),
        Some(Code::TransactionalIdNotFound)
    );
    producer.timeout_ms = 900_000;
    assert_eq!(producer.init(&mut client), Ok(()));
}

#[test]
fn a_transaction_that_times_out_is_aborted() {
    let (_target, mut client) = Target::start();
    let client = &mut client;
    let topic = client.create_topic(1, &[]);
    let producers = PROTOCOLS.map(|is_new| {
        let mut producer = Transactor::unknown(is_new);
        producer.timeout_ms = 1000;
        producer.init(client).unwrap();
        // On a slow machine it may time out first.
        let _ = producer.write(client, &topic, 0, "forgotten");
        producer
    });
    for mut producer in producers {
        producer.await_state(client, "CompleteAbort");
        // A departure: Streams recovers from being fenced, and not from the wrong state.
        let refusal = match producer.is_new && is_outside() {
            true => Code::InvalidTxnState,
            false => Code::ProducerFenced,
        };
        assert_eq!(producer.end(client, true), Err(refusal));
        assert_eq!(producer.end(client, false).is_ok(), producer.is_new);
    }
    assert!(client.read_settled(&topic, 0).is_empty());
}

#[test]
fn there_must_be_a_transaction_and_a_producer_to_end() {
    let (_target, mut client) = Target::start();
    let client = &mut client;
    for is_new in PROTOCOLS {
        let mut producer = Transactor::new(client, is_new);
        assert_eq!(producer.end(client, true), Err(Code::InvalidTxnState));
        assert_eq!(producer.end(client, false).is_ok(), is_new);
        producer.producer_id.0 += 1_000_000;
        assert_eq!(
            producer.end(client, false),
            Err(Code::InvalidProducerIdMapping)
        );
    }
}

#[test]
fn one_missing_partition_keeps_all_out_of_the_transaction() {
    let (_target, mut client) = Target::start();
    let (topic, producer) = (
        client.create_topic(1, &[]),
        Transactor::new(&mut client, false),
    );
    let results =
        (client.call_at(3, &producer.add_request(&topic, &[0, 1]))).results_by_topic_v3_and_below;
    let mut codes = results[0].results_by_partition.clone();
    codes.sort_by_key(|it| it.partition_index);
    assert_eq!(
        Vec::from_iter(codes.iter().map(|it| outcome(it.partition_error_code, ()))),
        [
            Err(Code::OperationNotAttempted),
            Err(Code::UnknownTopicOrPartition)
        ]
    );
    assert_eq!(
        producer.add_at(&mut client, 3, &Topic::missing(), 0),
        Err(Code::UnknownTopicOrPartition)
    );
    assert_eq!(
        &*producer.describe(&mut client).unwrap().transaction_state,
        "Empty"
    );
}
