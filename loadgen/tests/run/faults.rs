//! Brokers that freeze, restart, or hand out the wrong records.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use ringmill::wire::batch::BatchHeader;
use ringmill::wire::messages::*;
use ringmill::wire::{Offset, Records};
use rustix::process::Signal;

use crate::harness::{Broker, Run, scratch_dir};
use crate::proxy;

/// Changes a partition's batches, which are of one record and one size.
type Tamper = fn(&mut Vec<Vec<u8>>);

fn tampered(mut response: FetchResponse, tamper: Tamper) -> FetchResponse {
    let records = &mut response.responses[0].partitions[0].records;
    if let Records::Inline(bytes) = records
        && let Ok(
            first @ BatchHeader {
                base_offset: Offset(0),
                ..
            },
        ) = BatchHeader::parse(bytes)
    {
        let mut batches: Vec<_> = bytes.chunks(first.size).map(<[u8]>::to_vec).collect();
        let offsets = batches.len() as i64;
        tamper(&mut batches);
        // The checksum does not cover the offset.
        for (batch, offset) in batches.iter_mut().rev().zip((0..offsets).rev()) {
            batch[..8].copy_from_slice(&offset.to_be_bytes());
        }
        *bytes = batches.concat().into();
    }
    response
}

#[test]
fn a_dropped_repeated_swapped_or_damaged_record_fails_the_run() {
    let cases: [(Tamper, _); 4] = [
        (|batches| drop(batches.remove(2)), [1, 0, 0, 0]),
        (|batches| batches[3] = batches[2].clone(), [1, 1, 0, 0]),
        (|batches| batches.swap(2, 3), [0, 0, 1, 0]),
        (|batches| batches[2][100] ^= 1, [1, 0, 0, 1]),
    ];
    let start = |(tamper, expected)| {
        let (address, broker) = proxy::start(move |request: FetchRequest, broker| {
            Some(tampered(broker.pass(&request), tamper))
        });
        let flags =
            "--partitions 1 --batch-size 1 --backlog 10KiB --rate 1 --warmup 0 --duration 1ms";
        (Run::start(&address, flags), broker, expected)
    };
    for (run, _broker, expected) in cases.map(start) {
        let run = run.finish();
        run.assert_failed("the check failed");
        let found = ["/lost", "/duplicated", "/reordered", "/corrupted"].map(|it| run.count(it));
        assert_eq!(found, expected);
    }
}

/// A closed loop would delay one request by the freeze, and show nothing at p99.
#[test]
fn a_frozen_broker_delays_every_record_that_was_due() {
    let broker = Broker::start();
    let run = Run::start(
        &broker.address,
        "--topic t --rate 1000 --warmup 0 --duration 10s",
    );
    broker.first_batch("t", 0);
    broker.process.signal(Signal::STOP);
    thread::sleep(Duration::from_secs(1));
    broker.process.signal(Signal::CONT);
    let run = run.finish();
    run.assert_passed();
    // The slowest 1% are the first tenth of a second's records. A slow machine only adds to it.
    assert!(run.count("/produce_latency_us/p99") >= 880_000);
    assert!(run.number("/longest_pause_ms") >= 900.0 && run.count("/pauses/0/began_unix_ms") > 0);
}

#[test]
fn a_run_rides_through_a_kill_and_loses_nothing() {
    for flags in [
        "--consumers 2",
        "--idempotence --keys uniform --consumers 2 --consumer-groups",
    ] {
        let broker = Broker::start();
        let shape =
            "--topic t --record-size 100 --batch-size 1KiB --producers 3 --warmup 0 --duration 3s";
        let run = Run::start(&broker.address, &format!("{shape} {flags}"));
        broker.first_batch("t", 0);
        broker.process.signal(Signal::STOP);
        let _broker = broker.restart();
        let run = run.finish();
        run.assert_passed();
        assert!(run.stderr.contains("requests failed"), "{}", run.stderr);
        let [sent, acked, failed, consumed] =
            ["/sent", "/acked", "/failed", "/consumed"].map(|it| run.count(it));
        assert!(sent == acked + failed && (acked..=sent).contains(&consumed));
        assert!(!flags.contains("idempotence") || failed == 0);
    }
}

#[test]
fn a_signal_ends_the_load_and_every_record_is_read_twice() {
    let broker = Broker::start();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let bootstrap = format!("{},{}", silent.local_addr().unwrap(), broker.address);
    let flags = "--topic t --rate 500 --warmup 0 --duration 1h --reread";
    let run = Run::start(&bootstrap, flags);
    broker.first_batch("t", 0);
    run.process.signal(Signal::USR1);
    let run = run.finish();
    run.assert_passed();
    let acked = run.count("/acked");
    assert_eq!([run.count("/consumed"), run.count("/reread")], [acked; 2]);
    assert!(run.number("/workload/duration_s") < 60.0);
}

#[test]
fn a_rate_that_cannot_be_held_is_reported() {
    let broker = Broker::start();
    let flags = "--rate 1000000000 --batch-size 1 --consumers 0 --warmup 0 --duration 100ms";
    let run = Run::start(&broker.address, flags).finish();
    assert!(
        run.stderr.contains("the rate was not held"),
        "{}",
        run.stderr
    );
    assert_eq!(run.count("/sent") + run.count("/unsent"), 100_000_000);
    assert_eq!(run.count("/produce_latency_us/count"), 100_000_000);
}

#[test]
fn records_deleted_before_they_are_read_count_as_lost() {
    let (broker, dir) = (Broker::start(), scratch_dir());
    let gate = dir.path().join("gate");
    let wait = format!("until test -e '{}'; do sleep 0.01; done", gate.display());
    let flags = "--topic t --partitions 1 --backlog 10KiB --rate 1 --warmup 0 --duration 1ms";
    let run = Run::start_with(&broker.address, flags, &["--before-load", &wait]);
    broker.first_batch("t", 0);
    let topics = vec![DeleteRecordsTopic {
        name: "t".to_owned(),
        partitions: vec![DeleteRecordsPartition {
            partition_index: 0,
            offset: 4,
        }],
    }];
    broker.call(
        1,
        &DeleteRecordsRequest {
            topics,
            timeout_ms: 30_000,
        },
    );
    std::fs::write(gate, "").unwrap();
    let run = run.finish();
    run.assert_failed("4 lost");
    assert_eq!(run.count("/consumed"), run.count("/acked") - 4);
}
