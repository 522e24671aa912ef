//! Health probes and metrics, and what the metrics show of how work is done.

use crate::support::{Client, KIB, MIB, Setup, request, wait_until};

#[test]
fn every_produce_request_is_timed_in_each_stage() {
    let broker = Setup::new(2).start();
    let mut client = broker.connect();
    let topic = client.create_topic(2, &[]);
    client.fill(&topic, 0, 3, 50);
    client.fill(&topic, 1, 4, 50);
    client.ping();
    let (_, page) = broker.http_get("/metrics");
    for stage in ["socket", "mesh", "disk", "reply"] {
        let total = |series: &str, label: &str| -> f64 {
            let prefix = format!("ringmill_produce_stage_seconds_{series}");
            let lines = page.lines().filter(|it| {
                it.starts_with(&prefix)
                    && it.contains(label)
                    && it.contains(&format!("\"{stage}\""))
            });
            lines
                .map(|it| it.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
                .sum()
        };
        assert_eq!(
            [total("count", ""), total("bucket", "le=\"+Inf\"")],
            [7.0; 2],
            "{stage}"
        );
        assert!(total("sum", "") > 0.0);
    }
}

#[test]
fn probes_answer_and_other_paths_are_not_found() {
    let broker = Setup::new(2).start();
    for path in [
        "/health/live",
        "/health/ready",
        "/health/replicated",
        "/metrics",
    ] {
        assert_eq!(broker.http_get(path).0, 200, "{path}");
    }
    for path in ["/nothing", "/health", "/metrics/more", "/\"quoted\\"] {
        let (status, body) = broker.http_get(path);
        assert_eq!(status, 404, "{path}");
        let body: serde_json::Value = serde_json::from_str(&body).unwrap();
        assert!(body["detail"].is_string(), "{body}");
    }
}

#[test]
fn partitions_spread_evenly_however_topics_are_sized() {
    let mut setup = Setup::new(4);
    let broker = setup.start();
    let mut client = broker.connect();
    for partitions in [1, 1, 1, 1, 3, 3, 5, 9] {
        client.create_topic(partitions, &[]);
    }
    assert_eq!(broker.metric("ringmill_partitions"), [6; 4]);
    broker.kill();
    setup.shards = 3;
    assert_eq!(setup.start().metric("ringmill_partitions"), [8; 3]);
}

#[test]
fn connections_spread_evenly_and_are_counted_out() {
    let broker = Setup::new(4).start();
    let mut clients: Vec<_> = (0..20).map(|_| broker.connect()).collect();
    clients.iter_mut().for_each(Client::ping);
    assert_eq!(broker.metric("ringmill_connections"), [5; 4]);
    drop(clients);
    wait_until("none is left", || {
        broker.metric_total("ringmill_connections") == 0
    });
}

#[test]
fn a_consumer_that_hangs_up_while_waiting_is_counted_out() {
    let broker = Setup::new(2).start();
    let mut client = broker.connect();
    let topic = client.create_topic(2, &[]);
    client.send(&request::long_poll(&topic, [(0, 0), (1, 0)]));
    assert!(client.stays_silent());
    drop(client);
    wait_until("none is left", || {
        broker.metric_total("ringmill_connections") == 0
    });
}

#[test]
fn small_appends_use_the_journal_and_large_ones_go_around_it() {
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    client.fill(&topic, 0, 16, 512 * KIB);
    let journalled = broker.metric_total("ringmill_journal_bytes_total");
    assert!(journalled < MIB, "{journalled}");
    assert!(broker.metric_total("ringmill_segment_bytes_total") >= 8 * MIB);

    for _ in 0..32 {
        client.fill(&topic, 0, 1, 32 * KIB);
    }
    assert!(broker.metric_total("ringmill_journal_bytes_total") >= journalled + MIB);
}

#[test]
fn large_fetches_of_fresh_records_are_spliced_from_memory() {
    let broker = Setup::new(2).start();
    let mut client = broker.connect();
    let topic = client.create_topic(2, &[]);
    let small = client.fill(&topic, 0, 1, 100);
    client.assert_log(&topic, 0, &small);
    assert_eq!(broker.metric_total("ringmill_fetch_spliced_bytes_total"), 0);

    let topic = client.create_topic(2, &[]);
    for partition in 0..2 {
        let large = client.fill(&topic, partition, 4, 900 * KIB);
        client.assert_log(&topic, partition, &large);
    }
    // More than one partition holds, so the one on the other shard was spliced too.
    wait_until("both count as spliced", || {
        broker.metric_total("ringmill_fetch_spliced_bytes_total") > 5 * MIB
    });
    assert_eq!(
        broker.metric_total("ringmill_fetch_cold_read_bytes_total"),
        0
    );
    assert!(broker.metric_total("ringmill_mesh_messages_total") > 0);
}

#[test]
fn checkpoints_follow_appends() {
    let broker = Setup::new(1)
        .set("log.flush.offset.checkpoint.interval.ms", 100)
        .start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    for _ in 0..2 {
        let before = broker.metric_total("ringmill_checkpoints_total");
        client.fill(&topic, 0, 1, 100);
        wait_until("one is taken", || {
            broker.metric_total("ringmill_checkpoints_total") > before
        });
    }
}
