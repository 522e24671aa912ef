//! The shapes of load: workloads, keys, codecs, groups and backlogs.

use ringmill::wire::batch::{Compression, Unpacked};
use ringmill::wire::messages::ListGroupsRequest;

use crate::harness::{Broker, Finished, Run};

fn brief(broker: &Broker, flags: &str) -> Finished {
    let run = Run::start(
        &broker.address,
        &format!("{flags} --warmup 0 --duration 200ms"),
    )
    .finish();
    run.assert_passed();
    run
}

#[test]
fn every_built_in_workload_runs_and_flags_replace_its_values() {
    let broker = Broker::start();
    for (name, readings) in [
        ("bulk", 1),
        ("small-batches", 1),
        ("many-partitions", 1),
        ("latency", 1),
        ("fan-out", 4),
        ("backlog", 1),
        ("retention", 1),
    ] {
        let run = brief(
            &broker,
            &format!("--partitions 30 --workload {name} --backlog 1MiB"),
        );
        assert_eq!(run.count("/workload/partitions"), 30, "{name}");
        assert_eq!(
            run.count("/consumed"),
            run.count("/acked") * readings,
            "{name}"
        );
    }
}

#[test]
fn batches_have_the_codec_keys_and_producer_asked_for() {
    let broker = Broker::start();
    for (name, codec) in ["none", "gzip", "snappy", "lz4", "zstd"]
        .into_iter()
        .zip(Compression::ALL)
    {
        let topic = format!("--topic {name} --keep-topic --partitions 2 --rate 2000 --linger 20ms");
        brief(
            &broker,
            &format!(
                "{topic} --compression {name} --random-share 0.1 --keys zipf --key-count 1 --idempotence"
            ),
        );
        // Where the Java client puts the one key.
        let bytes = broker.first_batch(name, 1);
        let batch = Unpacked::new(&bytes, 1 << 20).unwrap();
        assert_eq!(batch.header.compression().unwrap(), codec);
        assert!(batch.header.producer_id.is_some() && batch.header.base_sequence == 0);
        assert!(
            batch
                .records()
                .all(|it| it.unwrap().key == Some(b"00000000"))
        );
        let plain_bytes = batch.header.record_count as usize * 1024;
        assert_eq!(bytes.len() < plain_bytes / 2, codec != Compression::None);
    }
}

#[test]
fn groups_on_several_topics_each_read_everything_and_are_removed() {
    let broker = Broker::start();
    let run = brief(
        &broker,
        "--topics 2 --subscriptions 2 --consumers 3 --consumer-groups --rate 1000",
    );
    assert_eq!(run.count("/consumed"), 2 * run.count("/acked"));
    assert_eq!(broker.topics(), ["__consumer_offsets"]);
    assert_eq!(broker.call(4, &ListGroupsRequest::default()).groups, []);
}

#[test]
fn a_backlog_is_read_but_adds_to_no_latency() {
    let broker = Broker::start();
    let run = brief(&broker, "--backlog 4MiB --rate 100");
    let live = run.count("/acked") - 4096;
    assert_eq!(live + run.count("/unsent"), 20);
    assert_eq!(run.count("/consumed"), 4096 + live);
    assert_eq!(run.count("/end_to_end_latency_us/count"), 20);
    Run::start(&broker.address, "--before-load false")
        .finish()
        .assert_failed("--before-load");
}

#[test]
fn the_counts_of_several_threads_agree_with_the_log() {
    let broker = Broker::start();
    let shapes = [
        "--producers 5 --consumers 3 --subscriptions 2 --reread",
        "--producers 2 --subscriptions 2 --consumer-groups --idempotence --backlog 100KiB",
        "--producers 4 --subscriptions 2 --keys zipf --partition-by record --linger 20ms",
    ];
    for (number, shape) in shapes.into_iter().enumerate() {
        let topic = format!("threads-{number}");
        let load = "--threads 3 --partitions 4 --rate 2000 --warmup 0 --duration 1s --keep-topic";
        let run = Run::start(&broker.address, &format!("{load} --topic {topic} {shape}")).finish();
        run.assert_passed();
        let stored = broker.records_in(&topic, 4);
        let counts = ["/sent", "/acked", "/consumed"].map(|it| run.count(it));
        assert_eq!(counts, [stored, stored, 2 * stored], "{shape}");
        assert_eq!(run.count("/produce_latency_us/count"), 2000, "{shape}");
    }
}

#[test]
fn records_that_are_partitioned_one_by_one_share_a_request_in_small_batches() {
    let broker = Broker::start();
    let load = "--keys uniform --partitions 8 --record-size 100 --rate 2000 --linger 1s --warmup 0 --duration 400ms";
    let run = Run::start(
        &broker.address,
        &format!("{load} --keep-topic --topic t --partition-by record --batch-size 64KiB"),
    )
    .finish();
    run.assert_passed();
    assert_eq!((run.count("/acked"), run.count("/requests")), (800, 1));
    assert!((50 * 100..200 * 120).contains(&broker.first_batch("t", 0).len()));
}

#[test]
fn share_groups_get_every_record_once() {
    let broker = Broker::start();
    let run = brief(
        &broker,
        "--workload work-queue --consumers 6 --subscriptions 2 --backlog 100KB --work 100us --keys uniform --group-config share.ordering=key",
    );
    assert_eq!(run.count("/consumed"), 2 * run.count("/acked"));
    assert_eq!(
        (
            run.count("/share_groups/redelivered"),
            run.count("/share_groups/accepted") > 0
        ),
        (0, true)
    );
    assert_eq!(broker.call(4, &ListGroupsRequest::default()).groups, []);
}
