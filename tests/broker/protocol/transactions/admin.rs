//! What operators see of transactions, and how they end one.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::{AddPartitionsToTxnRequest, ListTransactionsRequest};

use crate::support::request::{self, text};
use crate::support::transaction::{Transactor, insist};
use crate::support::{Code, Target, outcome};

#[test]
fn transactions_are_described_and_listed() {
    let (_target, mut client) = Target::start();
    let client = &mut client;
    let topic = client.create_topic(3, &[]);
    let [idle, mut busy] = [true; 2].map(|is_new| Transactor::new(client, is_new));
    for partition in [2, 0] {
        busy.write(client, &topic, partition, "x").unwrap();
    }
    let mut state = busy.describe(client).unwrap();
    state.topics[0].partitions.sort();
    assert_eq!(
        (&*state.transaction_state, state.transaction_timeout_ms),
        ("Ongoing", 60_000)
    );
    assert_eq!(
        (state.producer_id, state.producer_epoch),
        (busy.producer_id, 0)
    );
    assert_eq!(state.topics[0].partitions, [0, 2]);
    assert!(state.transaction_start_time_ms > 0);

    let both = ListTransactionsRequest::default()
        .with_producer_id_filters(vec![idle.producer_id, busy.producer_id]);
    let mut list = |version, request: ListTransactionsRequest| {
        insist(|| {
            let response = client.call_at(version, &request);
            let mut ids = Vec::from_iter(
                response
                    .transaction_states
                    .into_iter()
                    .map(|it| it.transactional_id),
            );
            ids.sort();
            outcome(
                response.error_code,
                (ids, response.unknown_state_filters.len()),
            )
        })
    };
    let (idle, busy) = (idle.id, busy.id);
    assert_eq!(
        list(0, both.clone()),
        Ok((vec![idle.clone(), busy.clone()], 0))
    );
    let states = vec!["Ongoing".into(), "Nonsense".into()];
    assert_eq!(
        list(0, both.clone().with_state_filters(states.clone())),
        Ok((vec![busy], 1))
    );
    let old = both
        .clone()
        .with_state_filters(states)
        .with_duration_filter(600_000);
    assert_eq!(list(1, old), Ok((vec![], 1)));
    let like = |pattern: &str| {
        both.clone()
            .with_transactional_id_pattern(Some(text(pattern)))
    };
    assert_eq!(
        list(2, like(&format!(".{}", &idle[1..]))),
        Ok((vec![idle], 0))
    );
    assert_eq!(list(2, like("(")), Err(Code::InvalidRegularExpression));
}

#[test]
fn an_operator_finds_an_open_transaction_and_aborts_it() {
    let (_target, mut client) = Target::start();
    let client = &mut client;
    let (topic, mut producer) = (client.create_topic(1, &[]), Transactor::new(client, false));
    producer.write(client, &topic, 0, "kept").unwrap();
    // Until its first marker, a producer's coordinator epoch is -1.
    assert_eq!(
        producer.write_marker(client, &topic, false, -2),
        Err(Code::TransactionCoordinatorFenced)
    );
    producer.end(client, true).unwrap();
    producer.write(client, &topic, 0, "stuck").unwrap();
    let mut topics = client.call(&request::producers(&topic, 0)).topics;
    let state = topics
        .remove(0)
        .partitions
        .remove(0)
        .active_producers
        .remove(0);
    assert_eq!(
        (state.current_txn_start_offset, state.last_sequence),
        (2, 1)
    );

    let epoch = state.coordinator_epoch;
    assert_eq!(
        producer.write_marker(client, &topic, false, epoch - 1),
        Err(Code::TransactionCoordinatorFenced)
    );
    assert_eq!(producer.write_marker(client, &topic, false, epoch), Ok(()));
    assert_eq!(client.read_settled(&topic, 0), ["kept"]);
}

#[test]
fn partitions_are_added_and_checked_in_the_form_that_kafkas_brokers_use() {
    let (_target, mut client) = Target::start();
    let topic = client.create_topic(1, &[]);
    for version in [4, 5] {
        let producer = Transactor::new(&mut client, false);
        for (only_checks, is_ok) in [(true, false), (false, true), (true, true)] {
            let asked = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(producer.id.clone())
                .with_producer_id(producer.producer_id)
                .with_verify_only(only_checks)
                .with_topics(producer.add_request(&topic, &[0]).v3_and_below_topics);
            let request = AddPartitionsToTxnRequest::default().with_transactions(vec![asked]);
            let results = client.call_at(version, &request).results_by_transaction;
            let code = results[0].topic_results[0].results_by_partition[0].partition_error_code;
            assert_eq!(
                outcome(code, ()).err(),
                (!is_ok).then_some(Code::TransactionAbortable)
            );
        }
    }
}
