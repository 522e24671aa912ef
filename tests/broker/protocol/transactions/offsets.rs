//! A group's offsets, committed in transactions.

use super::PROTOCOLS;
use crate::support::group::{ClassicMember, commit};
use crate::support::transaction::Transactor;
use crate::support::{Code, Target};

#[test]
fn offsets_take_effect_only_on_commit_at_every_version() {
    let (_target, mut client) = Target::start();
    let client = &mut client;
    for version in 0..=5 {
        let (topic, group) = (client.create_topic(1, &[]), client.new_group());
        let mut producer = Transactor::new(client, version == 5);
        client.commit(&commit(&group, &topic, 0, 1)).unwrap();
        for (offset, commits, state, expected) in [
            (5, false, "CompleteAbort", 1),
            (7, true, "CompleteCommit", 7),
        ] {
            let request = producer.offset_request(&group, &topic, offset);
            if version < 5 {
                let refusal = if version < 4 {
                    Code::InvalidTxnState
                } else {
                    Code::TransactionAbortable
                };
                assert_eq!(
                    client.commit_in_transaction(version, &request),
                    Err(refusal)
                );
                producer.add_offsets_at(client, version, &group).unwrap();
            }
            client.commit_in_transaction(version, &request).unwrap();
            assert_eq!(
                client.stable_offset(&group, &topic),
                Err(Code::UnstableOffsetCommit)
            );
            assert_eq!(Vec::from_iter(client.offsets(&group).into_values()), [1]);
            producer.end(client, commits).unwrap();
            producer.await_state(client, state);
            assert_eq!(client.stable_offset(&group, &topic), Ok(expected));
        }
    }
}

#[test]
fn the_later_commit_wins_whichever_transaction_ends_first() {
    let (_target, mut client) = Target::start();
    let client = &mut client;
    let (topic, group) = (client.create_topic(1, &[]), client.new_group());
    let [mut early, mut late] = PROTOCOLS.map(|is_new| Transactor::new(client, is_new));
    early.send_offset(client, &group, &topic, 1).unwrap();
    late.send_offset(client, &group, &topic, 2).unwrap();
    for producer in [&mut late, &mut early] {
        producer.end(client, true).unwrap();
        producer.await_state(client, "CompleteCommit");
    }
    assert_eq!(client.stable_offset(&group, &topic), Ok(2));

    early.send_offset(client, &group, &topic, 3).unwrap();
    client.commit(&commit(&group, &topic, 0, 4)).unwrap();
    early.end(client, true).unwrap();
    early.await_state(client, "CompleteCommit");
    assert_eq!(client.stable_offset(&group, &topic), Ok(4));
}

#[test]
fn a_producer_that_names_a_member_must_name_a_current_one() {
    let (target, mut client) = Target::start();
    let client = &mut client;
    let (topic, group) = (client.create_topic(1, &[]), client.new_group());
    let member = ClassicMember::new(target.connect(), &group, &topic).found("all");
    let (producer, current) = (Transactor::new(client, true), member.heartbeat_request());
    for (member_id, generation, expected) in [
        (current.member_id.clone(), current.generation_id, Ok(())),
        (
            current.member_id,
            current.generation_id + 1,
            Err(Code::IllegalGeneration),
        ),
        (
            "stranger".into(),
            current.generation_id,
            Err(Code::UnknownMemberId),
        ),
        ("".into(), -1, Ok(())),
    ] {
        let request = (producer
            .offset_request(&group, &topic, 1)
            .with_member_id(member_id))
        .with_generation_id(generation);
        assert_eq!(client.commit_in_transaction(5, &request), expected);
    }
}
