//! Who causes load and who lags: `ringmill top` and `group describe`, and the same over HTTP and in
//! the metrics.

use std::fs;

use serde_json::json;

use super::runner::{Cli, column, numbers};
use crate::support::cluster::Cluster;
use crate::support::{Broker, Setup, wait_until};

/// The value of a series, with its labels.
fn series(broker: &Broker, name: &str) -> Option<f64> {
    let (_, page) = broker.http_get("/metrics");
    page.lines()
        .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

#[test]
fn the_busiest_are_found_on_any_node_and_records_count_once() {
    let cluster = Cluster::of_three();
    let (busy, quiet) = (
        cluster.create_on(&[2, 1, 3], &[]).name,
        cluster.create_on(&[3], &[]).name,
    );
    let (cli, first) = (Cli(cluster.nodes[&1].kafka), &cluster.nodes[&1]);
    let mut rounds = 0.0;
    wait_until("both topics are among the busiest", || {
        rounds += 1.0;
        cli.pipe(numbers(0..10), &format!("produce {quiet}")).ok();
        cli.pipe(numbers(0..5000), &format!("produce {busy}")).ok();
        [
            cli.json("top --once"),
            first.http_json("GET /top", "").unwrap(),
        ]
        .iter()
        .all(|top| {
            column(&top["topics"], "topic") == json!([busy, quiet])
                && top["partitions"][0]["partition"] == 0
                && top["clients"][0]["client_id"] == "ringmill"
                && top["users"][0]["produced_records"].as_f64() > Some(100.0)
                && top["missing_nodes"] == json!([])
        })
    });
    let on_each = |name: &str| {
        Vec::from_iter(
            cluster
                .nodes
                .values()
                .map(|it| series(it, name).unwrap_or(0.0)),
        )
    };
    assert_eq!(
        on_each(&format!(
            "ringmill_topic_produced_records_total{{topic=\"{busy}\"}}"
        )),
        [0.0, 5000.0 * rounds, 0.0]
    );
    assert!(
        on_each(&format!("ringmill_topic_log_bytes{{topic=\"{busy}\"}}"))
            .iter()
            .all(|it| *it > 5000.0)
    );
    assert_eq!(
        on_each("ringmill_controller_active").iter().sum::<f64>(),
        1.0
    );

    let (mut client, topic) = (cluster.connect(3), cluster.create_on(&[3], &[]));
    assert!(client.fetch(&topic, 0, 7).is_err());
    assert_eq!(
        on_each("ringmill_request_errors_total{api=\"Fetch\",error=\"OFFSET_OUT_OF_RANGE\"}"),
        [0.0, 0.0, 1.0]
    );
    let open = first.http_json("GET /connections", "").unwrap();
    let failed = open["connections"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["errors"] == 1)
        .unwrap();
    assert_eq!(
        (&failed["node"], &failed["user"]),
        (&json!(3), &json!("ANONYMOUS"))
    );
}

#[test]
fn a_group_that_is_stuck_before_its_first_commit_lags() {
    let broker = Setup::new(2).start();
    let cli = Cli(broker.kafka);
    let mut batch = crate::support::Batch::of(["x".repeat(500_000).into()]);
    batch.records[0].timestamp = 1_000_000_000_000;
    let mut client = broker.connect();
    broker.http_json("POST /topics/t", "").unwrap();
    let topic = client.topic("t");
    for _ in 0..3 {
        client.produce(&topic, 0, &batch.encode()).unwrap();
    }
    // Nobody reads this pipe, so the member blocks before it commits.
    let (reader, writer) = std::io::pipe().unwrap();
    let stuck = super::runner::Running::new(cli.command("consume t --group g").stdout(writer));
    wait_until("the group lags", || {
        series(&broker, "ringmill_group_lag{group=\"g\",topic=\"t\"}") == Some(3.0)
    });
    let years = 20.0 * 365.0 * 86_400.0;
    assert!(
        series(
            &broker,
            "ringmill_group_lag_seconds{group=\"g\",topic=\"t\"}"
        ) > Some(years)
    );
    for described in [
        cli.json("group describe g"),
        broker.http_json("GET /groups/g", "").unwrap(),
    ] {
        assert_eq!(
            (&described["lag"], &described["last_commit_ms"]),
            (&json!(3), &json!(null))
        );
        assert!(described["lag_time_ms"].as_f64() > Some(years * 1000.0));
        assert!(
            described["last_rebalance_reason"]
                .as_str()
                .unwrap()
                .ends_with("joined")
        );
    }
    drop(reader);
    stuck.finish();
    cli.text("consume t --group g --exit");
    let described = cli.json("group describe g");
    assert_eq!(
        (&described["lag"], &described["lag_time_ms"]),
        (&json!(0), &json!(0))
    );
    assert!(
        described["last_commit_ms"].is_i64()
            && described["last_rebalance_reason"]
                .as_str()
                .unwrap()
                .ends_with("left")
    );
}

#[test]
fn the_log_is_an_audit_trail_without_secrets() {
    let setup = crate::security::with_logins(Setup::new(1)).set("log.format", "json");
    let broker = setup.start().with_user("ann");
    for words in [
        "topic create t -c retention.ms=5000",
        "acl add ann write --topic t",
        "quota set --for-user ann request_percentage=50",
        "group seek g --to 0 --topic t",
    ] {
        broker.administer(words);
    }
    let properties = setup.parent_dir().join("client.config");
    let run_with = |password: &str, words: &str| {
        let text = format!(
            "bootstrap.servers={}\r\nsecurity.protocol = sasl_plaintext\r\nsasl.mechanism=SCRAM-SHA-512\r\nacks=all\r\n\
             sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\r\n  username=\"ann\" password=\"{password}\";",
            broker.kafka
        );
        fs::write(&properties, text).unwrap();
        let mut running = super::runner::Running::new(
            super::runner::ringmill(words).env("RINGMILL_COMMAND_CONFIG", &properties),
        );
        running.feed(b"line\n");
        running.finish()
    };
    run_with("ann's-s3cret", "produce t").ok();
    let denials = || {
        let page = crate::support::http::rest_of(broker.http_send(
            "GET /metrics",
            &crate::security::as_admin(),
            "",
        ));
        page.lines()
            .find_map(|it| it.strip_prefix("ringmill_authorization_failures_total{shard=\"0\"} "))
            .unwrap()
            .to_owned()
    };
    assert_eq!(denials(), "0");
    run_with("ann's-s3cret", "topic delete t").fails(1, "no ACL allows it");
    run_with("wrong-s3cret", "topic list").fails(1, "password is wrong");
    broker
        .run_as("admin", "topic alter t -c ssl.key.password=s3cret", "")
        .fails(1, "unknown");
    broker.administer("topic delete t");

    let log = broker.stop();
    assert!(!log.contains("s3cret"), "{log}");
    let lines = Vec::from_iter(
        log.lines()
            .filter_map(|it| it.parse::<serde_json::Value>().ok()),
    );
    let of = |user: &str, field: &str| {
        Vec::from_iter(
            lines
                .iter()
                .filter(|it| it["user"] == user && it["address"] == "127.0.0.1")
                .filter_map(|it| it[field].as_str()),
        )
    };
    let changes = [
        "set a credential of user ann",
        "set a credential of user ann",
        "create topic t [partitions=1, replicas=1, retention.ms=5000]",
        "add ACL: allow User:ann from * write on topic t (literal)",
        "alter the quotas of user ann [request_percentage=50]",
        "set offsets of group g [t-0 to 0]",
        "delete topic t",
    ];
    assert_eq!(of("admin", "change"), changes);
    assert_eq!(
        (of("ann", "asked"), of("ann", "mechanism")),
        (vec!["delete topic t"], vec!["SCRAM-SHA-512"])
    );
}

#[test]
fn a_flood_of_bad_requests_is_not_a_flood_in_the_log() {
    let broker = Setup::new(1).start();
    let dropped = || broker.metric_total("ringmill_log_lines_dropped_total");
    let mut client = broker.connect();
    wait_until("lines are dropped", || {
        (0..100).for_each(|_| assert!(client.create_named("no/such", 1, &[]).is_err()));
        dropped() > 0
    });
    client.create_named("kept", 1, &[]).unwrap();
    broker.wait_for_line("create topic kept");
    wait_until("the log tells of it", || {
        client.create_named("no/such", 1, &[]).is_err()
            && !broker.lines_with("the rate limit left out").is_empty()
    });
}
