//! What a broker accepts depends on its memory, and not on how many shards share it.

use kafka_protocol::records::Compression;

use crate::support::configs::SET;
use crate::support::group::commit;
use crate::support::{Batch, Code, MIB, Setup, batch, request, wait_until};

const LARGE_BATCHES: [(&str, &str); 1] = [("max.message.bytes", "60000000")];

#[test]
fn a_large_record_is_stored_and_read() {
    for (shards, memory, len) in [(16, "2GiB", 50_000_000), (64, "4GiB", 10_000_000)] {
        let broker = Setup::new(shards).set("memory", memory).start();
        let mut client = broker.connect();
        let topic = client.create_topic(1, &LARGE_BATCHES);
        let sent = client.fill(&topic, 0, 2, len);
        client.assert_log(&topic, 0, &sent);
    }
}

#[test]
fn a_fetch_of_ten_thousand_partitions_is_served() {
    let broker = Setup::new(64).set("memory", "2GiB").start();
    let mut client = broker.connect();
    let topic = client.create_topic(64, &[]);
    let fetch = request::fetch(&topic, (0..10_000).map(|index| (index % 64, 0)));
    let fetched = client.fetch_with(&fetch);
    assert_eq!(
        fetched.iter().filter(|it| it.error_code == 0).count(),
        10_000
    );
}

#[test]
fn one_group_may_use_more_than_a_shards_part_of_the_memory_for_offsets() {
    const PARTITIONS: i32 = 500;
    // A sixteenth of the memory for offsets is 1.3 MB.
    let broker = Setup::new(16).set("memory", "512MiB").start();
    let mut client = broker.connect();
    let (topic, group) = (client.create_topic(PARTITIONS, &[]), client.new_group());
    for partition in 0..PARTITIONS {
        let mut request = commit(&group, &topic, partition, 1);
        request.topics[0].partitions[0].committed_metadata = Some(request::text(&"m".repeat(4000)));
        assert_eq!(client.commit(&request), Ok(()));
    }
    let (_, metrics) = broker.http_get("/metrics");
    let series = r#"ringmill_memory_pool_used_bytes{pool="groups"} "#;
    let used = metrics
        .lines()
        .find_map(|it| it.strip_prefix(series))
        .unwrap();
    assert!(
        (2_000_000..3_000_000).contains(&used.parse().unwrap_or(0)),
        "{used}"
    );
}

#[test]
fn a_stored_batch_can_be_searched_and_compacted_after_a_restart_with_less_memory() {
    let setup = Setup::new(1).set("log.cleaner.backoff.ms", 1);
    let broker = setup.clone().set("memory", "256MiB").start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let now = batch::now_ms();
    let mut large = Batch::of([vec![7; 20 * MIB].into(), "last".into()]).timestamps([now - 1, now]);
    (large.records.iter_mut()).for_each(|it| it.key = Some("key".into()));
    assert_eq!(
        client.produce(&topic, 0, &large.codec(Compression::Zstd).encode()),
        Ok(0)
    );
    broker.stop();

    let broker = setup.start();
    let mut client = broker.connect();
    assert_eq!(client.offset_at(&topic, 0, now).map(|it| it.0), Ok(1));
    let compact = [
        (SET, "cleanup.policy", "compact"),
        (SET, "max.compaction.lag.ms", "1"),
    ];
    client.edit(topic.resource(), &compact);
    wait_until("the first record has gone", || {
        client.fetch(&topic, 0, 0).unwrap()[0].records().len() == 1
    });
}

#[test]
fn a_batch_that_holds_80_megabytes_is_checked_without_holding_them() {
    let broker = Setup::new(16).set("memory", "2GiB").start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let peak_kib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
        let line = status
            .lines()
            .find_map(|it| it.strip_prefix("VmHWM:"))
            .unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    };
    let before = peak_kib();
    for (offset, count) in [(0, 1), (1, 80_000)] {
        let values = vec![vec![7; 80_000_000 / count].into(); count];
        let sent = Batch::of(values).codec(Compression::Zstd).encode();
        assert_eq!(client.produce(&topic, 0, &sent), Ok(offset));
    }
    assert!(peak_kib() - before < 40_000);
}

#[test]
fn the_first_group_can_start_on_a_node_that_is_full() {
    let broker = Setup::new(1).set("memory", "32MiB").start();
    let mut client = broker.connect();
    let topic = client.create_topic(2048, &[]);
    let refused = client
        .call(&request::create_topic("more", 1, &[]))
        .topics
        .remove(0);
    assert_eq!(refused.error_code, Code::PolicyViolation.code());
    let group = client.new_group();
    assert_eq!(client.commit(&commit(&group, &topic, 0, 1)), Ok(()));
}
