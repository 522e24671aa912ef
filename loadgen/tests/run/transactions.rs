//! Transactional load: its counts, its way through failures, and brokers that break the promises.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;

use ringmill::wire::batch::BatchHeader;
use ringmill::wire::messages::*;
use ringmill::wire::{ErrorCode, ProducerId, Records};
use rustix::process::Signal;

use crate::harness::{Broker, Finished, Run, loadgen, scratch_dir, wait_for};
use crate::proxy::{self, Behind};

/// Five transactions of one record in each of two partitions, and a last of one record.
const SIX: &str = "--partitions 2 --batch-size 1 --transaction-records 2 --backlog 10KiB \
    --rate 1 --warmup 0 --duration 1ms";

fn outcomes(run: &Finished) -> [u64; 4] {
    ["committed", "aborted", "failed", "unknown"]
        .map(|it| run.count(&format!("/transactions/{it}")))
}

#[track_caller]
fn assert_reads_what_was_committed(run: &Finished) {
    run.assert_passed();
    let committed = run.count("/transactions/committed_records");
    assert!(committed > 0);
    assert_eq!(run.count("/consumed"), committed);
    assert_eq!(
        run.count("/sent"),
        run.count("/acked") + run.count("/failed")
    );
}

/// Takes the id as a second producer would.
fn fence(id: &str, broker: &Behind) {
    let request = InitProducerIdRequest {
        transactional_id: Some(id.to_owned()),
        transaction_timeout_ms: 60_000,
        ..Default::default()
    };
    wait_for("the id to be taken", || {
        (broker.call(4, &request).error_code == ErrorCode::NONE).then_some(())
    });
}

/// True for the third call only.
fn third() -> impl Fn() -> bool {
    let calls = AtomicU32::new(0);
    move || calls.fetch_add(1, Ordering::Relaxed) == 2
}

#[test]
fn committed_records_are_read_and_aborted_ones_are_not() {
    let broker = Broker::start();
    for flags in [
        "--workload transactions --producers 4 --reread",
        "--transaction-records 7 --rate 2000 --keys zipf --compression lz4 --consumer-groups",
    ] {
        let flags =
            format!("{flags} --abort-share 0.5 --backlog 200KiB --warmup 0 --duration 300ms");
        let run = Run::start(&broker.address, &flags).finish();
        assert_reads_what_was_committed(&run);
        assert!(matches!(outcomes(&run), [(1..), (1..), 0, 0]));
        assert!(run.count("/consumed") < run.count("/acked"));
    }
}

#[test]
fn commits_are_timed_merged_and_compared() {
    let (is_third, (sender, third_end)) = (third(), mpsc::channel());
    let (address, _broker) = proxy::start(move |request: EndTxnRequest, broker| {
        if is_third() {
            sender.send(()).unwrap();
        }
        Some(broker.pass(&request))
    });
    let flags = "--transaction-records 4 --rate 100 --warmup 0 --duration 1h";
    let timed = Run::start(&address, flags);
    wait_for("two commits", || third_end.try_recv().ok());
    timed.process.signal(Signal::USR1);
    let timed = timed.finish();
    let committed = outcomes(&timed)[0];
    let in_time = timed.number("/transactions_per_s") * timed.number("/workload/duration_s");
    assert!((2..=committed).contains(&(in_time.round() as u64)));
    assert_eq!(timed.count("/commit_latency_us/count"), committed);

    let plain = Run::start(&address, "--rate 1 --warmup 0 --duration 1ms").finish();
    assert!(!plain.file("commit.hlog").exists());
    let six = Run::start(&address, SIX).finish();
    let dirs = [&plain, &timed, &six].map(|it| it.file("").display().to_string());
    let dir = scratch_dir();
    let (status, output) = loadgen(dir.path(), &format!("merge {} --out m", dirs.join(" ")));
    assert_eq!(status, Some(0), "{output}");
    let merged = std::fs::read(dir.path().join("m/result.json")).unwrap();
    let merged: serde_json::Value = serde_json::from_slice(&merged).unwrap();
    assert_eq!(merged["transactions"]["committed"], committed + 6);
    // The backlog's commits are not timed.
    assert_eq!(merged["commit_latency_us"]["count"], committed + 1);
    let (_, output) = loadgen(dir.path(), "compare m");
    assert!(output.contains("Transactions/s") && output.contains("Commit p99"));
}

#[test]
fn an_aborted_read_a_torn_transaction_or_a_lost_write_fails_the_run() {
    let forgets_aborts = proxy::start(|request: FetchRequest, broker| {
        let mut reply = broker.pass(&request);
        for partition in &mut reply.responses[0].partitions {
            partition.aborted_transactions = None;
        }
        Some(reply)
    });
    let aborts_in_one_partition = proxy::start(|request: FetchRequest, broker| {
        let mut reply = broker.pass(&request);
        let partitions = reply.responses[0].partitions.iter_mut();
        for partition in partitions.filter(|it| it.partition_index == 1) {
            let Records::Inline(records) = &partition.records else {
                continue;
            };
            let first = BatchHeader::parse(records).ok();
            partition.aborted_transactions = first.map(|it| {
                vec![AbortedTransaction {
                    producer_id: ProducerId::to_wire(it.producer_id),
                    first_offset: it.base_offset.0,
                }]
            });
        }
        Some(reply)
    });
    let aborts_instead = proxy::start(|request: EndTxnRequest, broker| {
        let committed = false;
        Some(broker.pass(&EndTxnRequest {
            committed,
            ..request
        }))
    });
    let denies_commits = proxy::start(|request: EndTxnRequest, broker| {
        let mut reply = broker.pass(&request);
        if reply.error_code == ErrorCode::NONE {
            reply.error_code = ErrorCode::INVALID_TXN_STATE;
        }
        Some(reply)
    });
    let cases = [
        (forgets_aborts, "--abort-share 1", [11, 0, 0]),
        (aborts_in_one_partition, "", [0, 5, 5]),
        (aborts_instead, "", [0, 0, 11]),
        (denies_commits, "", [11, 0, 0]),
    ];
    let start = |((address, broker), flags, expected): ((String, _), _, _)| {
        (
            Run::start(&address, &format!("{SIX} {flags}")),
            broker,
            expected,
        )
    };
    for (run, _broker, expected) in cases.map(start) {
        let run = run.finish();
        run.assert_failed("the check failed");
        let found = ["/aborted_reads", "/torn_transactions", "/lost_writes"];
        assert_eq!(found.map(|it| run.count(it)), expected);
    }
}

#[test]
fn a_transaction_that_hangs_or_never_ends_fails_the_run() {
    let cases = [
        (ErrorCode::NONE, "may be hanging"),
        (ErrorCode::CONCURRENT_TRANSACTIONS, "does not end"),
        (ErrorCode::INVALID_TXN_STATE, "no transaction was committed"),
    ];
    let start = |(error_code, cause)| {
        let (address, broker) = proxy::start(move |request: EndTxnRequest, _| {
            Some(EndTxnResponse {
                error_code,
                producer_id: request.producer_id,
                producer_epoch: request.producer_epoch + 1,
                ..Default::default()
            })
        });
        let flags = "--transaction-records 1 --rate 1 --warmup 0 --duration 1ms --timeout 3s";
        (Run::start(&address, flags), broker, cause)
    };
    for (run, _broker, cause) in cases.map(start) {
        run.finish().assert_failed(cause);
    }
}

#[test]
fn a_commit_counts_as_what_became_of_it() {
    // Whether the broker gets it, the producer is then fenced, and its connection breaks.
    for (is_passed, is_fenced, breaks, expected) in [
        (true, false, true, [6, 0, 0, 0]),
        (false, false, true, [6, 0, 0, 0]),
        (false, true, false, [5, 0, 1, 0]),
        (true, true, true, [5, 0, 0, 1]),
    ] {
        let is_third = third();
        let (address, _broker) = proxy::start(move |request: EndTxnRequest, broker| {
            let is_struck = is_third();
            if is_struck && is_passed {
                assert_eq!(broker.pass(&request).error_code, ErrorCode::NONE);
            }
            if is_struck && is_fenced {
                fence(&request.transactional_id, broker);
            }
            (!(is_struck && breaks)).then(|| broker.pass(&request))
        });
        let run = Run::start(&address, SIX).finish();
        run.assert_passed();
        assert_eq!(outcomes(&run), expected);
        assert_eq!(run.count("/consumed"), 11 - 2 * expected[2]);
    }
}

#[test]
fn a_producer_that_is_fenced_while_it_writes_starts_again() {
    let is_third = third();
    let (address, _broker) = proxy::start(move |request: ProduceRequest, broker| {
        if is_third() {
            fence(request.transactional_id.as_ref()?, broker);
        }
        Some(broker.pass(&request))
    });
    let flags = format!("{SIX} --transaction-records 5 --batches-per-request 1");
    let run = Run::start(&address, &flags).finish();
    assert_reads_what_was_committed(&run);
    assert_eq!(outcomes(&run), [2, 0, 1, 0]);
    assert_eq!([run.count("/failed"), run.count("/consumed")], [3, 6]);
}

#[test]
fn a_transaction_that_times_out_is_counted_as_failed() {
    let is_third = third();
    let (address, _broker) = proxy::start(move |request: EndTxnRequest, broker| {
        if is_third() {
            let transactional_ids = vec![request.transactional_id.clone()];
            let describe = DescribeTransactionsRequest { transactional_ids };
            wait_for("the timeout", || {
                let state = &broker.call(0, &describe).transaction_states[0];
                (state.transaction_state == "CompleteAbort").then_some(())
            });
            // So the fence meets a repeat, and alone does not tell the outcome.
            return None;
        }
        Some(broker.pass(&request))
    });
    let run = Run::start(&address, &format!("{SIX} --transaction-timeout 2s")).finish();
    assert_reads_what_was_committed(&run);
    assert_eq!(outcomes(&run), [5, 0, 1, 0]);
}

#[test]
fn transactions_ride_through_a_kill() {
    let broker = Broker::start();
    let flags = "--workload transactions --topic t --producers 4 --read during --reread";
    let run = Run::start(
        &broker.address,
        &format!("{flags} --warmup 0 --duration 3s"),
    );
    broker.first_batch("t", 0);
    broker.process.signal(Signal::STOP);
    let _broker = broker.restart();
    let run = run.finish();
    assert_reads_what_was_committed(&run);
    assert!(run.stderr.contains("requests failed"), "{}", run.stderr);
}

#[test]
fn a_cluster_with_the_older_protocol_or_a_lower_timeout_is_named() {
    let (address, broker) = proxy::start(|request: ApiVersionsRequest, broker| {
        let mut reply = broker.pass(&request);
        reply.finalized_features.clear();
        Some(reply)
    });
    (Run::start(&address, SIX).finish()).assert_failed("transaction.version 0");
    assert_eq!(broker.topics(), [""; 0]);

    let broker = Broker::start();
    let run = Run::start(&broker.address, &format!("{SIX} --transaction-timeout 1h"));
    run.finish().assert_failed("INVALID_TRANSACTION_TIMEOUT");
}
