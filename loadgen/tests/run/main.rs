//! `loadgen` against a real broker.

mod faults;
mod harness;
mod proxy;
mod reports;
mod shapes;
mod transactions;
mod verdicts;

use std::net::TcpListener;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use ringmill::wire::ErrorCode;
use ringmill::wire::batch::BatchHeader;
use ringmill::wire::messages::{PartitionProduceData, ProduceRequest, TopicProduceData};
use rustix::process::Signal;

use harness::{Broker, Run};

const ENDLESS: &str = "--topic t --rate 200 --duration 1h";

#[test]
fn a_fixed_rate_run_accounts_for_every_record() {
    let broker = Broker::start();
    let flags =
        "--rate 1000 --warmup 500ms --duration 1.5s --linger 5ms --producers 3 --consumers 2";
    let run = Run::start(&broker.address, flags).finish();
    run.assert_passed();
    let sent = run.count("/sent");
    assert_eq!(sent + run.count("/unsent"), 2000);
    assert_eq!((run.count("/acked"), run.count("/consumed")), (sent, sent));
    for (latency, log) in [
        ("produce_latency_us", "produce.hlog"),
        ("end_to_end_latency_us", "end-to-end.hlog"),
    ] {
        assert_eq!(run.count(&format!("/{latency}/count")), 1500);
        let log = std::fs::read(run.file(log)).unwrap();
        let maxima_ms = IntervalLogIterator::new(&log).filter_map(|entry| match entry.unwrap() {
            LogEntry::Interval(interval) => Some(interval.max()),
            _ => None,
        });
        let max_us = (maxima_ms.fold(0.0, f64::max) * 1000.0).round() as u64;
        assert_eq!(max_us, run.count(&format!("/{latency}/max")));
        assert!(max_us >= 5000, "the first record of a batch lingers");
    }
    assert_eq!(broker.topics(), [""; 0]);
}

#[test]
fn full_speed_runs_send_the_shape_asked_for() {
    let broker = Broker::start();
    for (flags, records_per_request) in [
        ("--record-size 10KiB --batch-size 256KiB", 4 * 25),
        (
            "--record-size 100 --batch-size 100 --batches-per-request 1 --producers 10 --acks 1",
            1,
        ),
        ("--batch-size 1 --partitions 40 --consumers 3", 40),
        ("--batch-size 1 --batches-per-request 3 --acks 0", 3),
    ] {
        let run = Run::start(
            &broker.address,
            &format!("{flags} --warmup 0 --duration 200ms"),
        )
        .finish();
        run.assert_passed();
        assert_eq!(
            run.count("/sent"),
            run.count("/requests") * records_per_request,
            "{flags}"
        );
        assert_eq!(run.count("/consumed"), run.count("/sent"), "{flags}");
    }
}

#[test]
fn a_kept_topic_is_reused_and_left_alone() {
    let broker = Broker::start();
    let run = |flags| {
        Run::start(
            &broker.address,
            &format!("--topic t --rate 500 --warmup 0 --duration 200ms {flags}"),
        )
        .finish()
    };
    let unread = run("--keep-topic --partitions 3 --consumers 0");
    unread.assert_passed();
    assert_eq!(unread.count("/consumed"), 0);
    let read = run("");
    read.assert_passed();
    assert_eq!(
        (read.count("/consumed"), read.count("/workload/partitions")),
        (read.count("/sent"), 3)
    );
    run("--partitions 4").assert_failed("has 3 partitions, not 4");
    assert_eq!(broker.topics(), ["t"]);
}

#[test]
fn a_duplicate_in_the_log_fails_the_run() {
    let broker = Broker::start();
    let run = Run::start(
        &broker.address,
        "--topic t --rate 200 --warmup 0 --duration 2s",
    );
    let batch = broker.first_batch("t", 0);
    // Frozen, so that it cannot finish before the copy is stored.
    run.process.signal(Signal::STOP);
    let records = BatchHeader::parse(&batch).unwrap().record_count as u64;
    let partition_data = vec![PartitionProduceData {
        index: 0,
        records: Some(batch),
    }];
    let topic_data = vec![TopicProduceData {
        name: "t".into(),
        partition_data,
        ..Default::default()
    }];
    let reply = broker.call(
        8,
        &ProduceRequest {
            acks: -1,
            timeout_ms: 30_000,
            topic_data,
            ..Default::default()
        },
    );
    assert_eq!(
        reply.responses[0].partition_responses[0].error_code,
        ErrorCode::NONE
    );
    run.process.signal(Signal::CONT);

    let run = run.finish();
    run.assert_failed("the check failed");
    assert_eq!((run.count("/duplicated"), run.count("/lost")), (records, 0));
}

#[test]
fn a_refusal_or_an_interrupt_ends_the_run_and_removes_the_topic() {
    let broker = Broker::start();
    let run = |flags| Run::start(&broker.address, flags);
    run("--topic-config no.such.key=1")
        .finish()
        .assert_failed("INVALID_CONFIG");
    run("--topic-config max.message.bytes=500")
        .finish()
        .assert_failed("MESSAGE_TOO_LARGE");
    let endless = run(ENDLESS);
    broker.first_batch("t", 0);
    endless.process.signal(Signal::INT);
    endless.finish().assert_failed("interrupted");
    assert_eq!(broker.topics(), [""; 0]);
}

#[test]
fn a_broker_that_dies_or_freezes_ends_the_run() {
    for (signal, cause) in [
        (Signal::KILL, "cannot reach the broker"),
        (Signal::STOP, "does not answer"),
    ] {
        let broker = Broker::start();
        let run = Run::start(
            &broker.address,
            &format!("{ENDLESS} --keep-topic --timeout 4s"),
        );
        broker.first_batch("t", 0);
        broker.process.signal(signal);
        run.finish().assert_failed(cause);
    }
}

#[test]
fn a_port_that_is_no_broker_and_bad_flags_are_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    for (flags, cause) in [
        ("", &*format!("{address}: it does not answer")),
        ("--record-size 10", "at least 24 bytes"),
        ("--batches-per-request 1000", "over 96 MiB"),
        ("--rate 0", "--rate"),
        ("--workload bulky", "nor one of bulk, small-batches"),
        ("--idempotence --acks 1", "needs acks all"),
        ("--transaction-records 1 --in-flight 6", "at most 5"),
        ("--transaction-records 1 --record-size 31", "at least 32"),
        ("--transaction-records 0", "--transaction-records"),
        ("--abort-share 0.1", "need transaction-records"),
        ("--workload transactions --abort-share 10", "from 0 to 1"),
        ("--transaction-timeout 0", "more than 0"),
        ("--broker-pid 0", "/proc/0/stat"),
        ("--duration 5", "expected a duration"),
    ] {
        Run::start(&address, flags).finish().assert_failed(cause);
    }
}
