//! Every HTTP route, without a login and without each ACL that it needs.

use std::collections::BTreeSet;

use serde_json::Value;

use super::*;
use crate::support::http::{reply_on, rest_of};

const PROBES: [&str; 3] = [
    "GET /health/live",
    "GET /health/ready",
    "GET /health/replicated",
];
const COMMIT: &str = r#"{"group": "g", "next_offset": 0}"#;
const SEE_TOPIC: Need = (DESCRIBE, TOPIC, "t");
const SEE_GROUP: Need = (DESCRIBE, GROUP, "g");

/// The route, its body, what a reply that is not refused holds, and the ACLs.
const ROWS: &[(&str, &str, &str, &[Need])] = &[
    ("GET /", "", "<title>", &[]),
    ("GET /console/{file}", "", "import", &[]),
    ("GET /openapi.json", "", "paths", &[]),
    ("GET /metrics", "", "ringmill_", &[on_cluster(DESCRIBE)]),
    ("GET /nodes", "", "address", &[on_cluster(DESCRIBE)]),
    ("GET /nodes/{node}", "", "shards", &[on_cluster(DESCRIBE)]),
    (
        "POST /topics/{topic}",
        "",
        "created",
        &[(CREATE, TOPIC, "t")],
    ),
    ("GET /top", "", "clients", &[on_cluster(DESCRIBE)]),
    ("GET /connections", "", "count", &[on_cluster(DESCRIBE)]),
    ("GET /topics", "", "\"t\"", &[SEE_TOPIC]),
    (
        "GET /topics/{topic}",
        "",
        "retention.ms",
        &[SEE_TOPIC, (DESCRIBE_CONFIGS, TOPIC, "t")],
    ),
    (
        "POST /topics/{topic}/produce",
        r#"{"key": "k", "value": 7}"#,
        "offset",
        &[(WRITE, TOPIC, "t")],
    ),
    (
        "GET /topics/{topic}/consume",
        "",
        "\"value\":7",
        &[(READ, TOPIC, "t")],
    ),
    (
        "POST /topics/{topic}/commit",
        COMMIT,
        "committed_offset",
        &[(READ, TOPIC, "t"), (READ, GROUP, "g")],
    ),
    (
        "GET /topics/{topic}/groups/{group}",
        "",
        "lag",
        &[SEE_TOPIC, SEE_GROUP],
    ),
    ("GET /groups", "", "\"g\"", &[SEE_GROUP]),
    ("GET /groups/{group}", "", "\"t\"", &[SEE_GROUP, SEE_TOPIC]),
    ("GET /lags", "", "\"t\"", &[SEE_GROUP, SEE_TOPIC]),
    ("GET /session", "", "ann", &[]),
    ("GET /sizes", "", "size_bytes", &[on_cluster(DESCRIBE)]),
    ("GET /moves", "", "moves", &[on_cluster(DESCRIBE)]),
    ("GET /users", "", "ann", &[on_cluster(DESCRIBE)]),
    ("GET /acls", "", "User:ann", &[on_cluster(DESCRIBE)]),
    ("GET /quotas", "", "quotas", &[on_cluster(DESCRIBE_CONFIGS)]),
    // It lists only the ids that the user may describe.
    ("GET /transactions", "", "transactions", &[]),
    (
        "POST /topics/{topic}/search",
        "",
        "\"text\":\"7\"",
        &[(READ, TOPIC, "t")],
    ),
    (
        "GET /topics/{topic}/latest",
        "",
        "\"text\":\"7\"",
        &[(READ, TOPIC, "t")],
    ),
    (
        "GET /topics/{topic}/records/{partition}/{offset}",
        "",
        "\"text\":\"7\"",
        &[(READ, TOPIC, "t")],
    ),
    (
        "POST /groups/{group}/seek",
        r#"{"topic": "t", "to": "latest"}"#,
        "new_offset",
        &[(READ, TOPIC, "t"), (READ, GROUP, "g")],
    ),
    (
        "DELETE /groups/{group}",
        "",
        "deleted",
        &[(DELETE, GROUP, "g")],
    ),
    (
        "POST /topics/{topic}/alter",
        r#"{"configs": {"retention.ms": -1}, "partitions": 2}"#,
        "altered",
        &[(ALTER_CONFIGS, TOPIC, "t"), (ALTER, TOPIC, "t")],
    ),
    (
        "POST /topics/{topic}/trim",
        r#"{"before": "latest"}"#,
        "new_offset",
        &[(DELETE, TOPIC, "t")],
    ),
    (
        "DELETE /topics/{topic}",
        "",
        "deleted",
        &[(DELETE, TOPIC, "t")],
    ),
];

#[test]
fn each_is_refused_without_a_login_and_without_its_acls() {
    let broker = guarded_broker();
    let (mut admin, as_ann) = (broker.connect_as("admin"), basic("ann", &password("ann")));
    let ask = |line: &str, login: &str, body: &str| reply_on(broker.http_send(line, login, body));
    for (route, body, success, needs) in ROWS {
        let names = [
            ("{file}", "main.js"),
            ("{node}", "1"),
            ("{topic}", "t"),
            ("{group}", "g"),
            ("{partition}/{offset}", "0/0"),
            ("/latest", "/latest?key=k"),
        ];
        let line = names
            .iter()
            .fold(route.to_string(), |line, (from, to)| line.replace(from, to));
        let challenge = rest_of(broker.http_send(&line, "", body));
        assert!(
            challenge.contains(" 401 ") && challenge.contains("www-authenticate: Basic"),
            "{challenge}"
        );
        assert_eq!(ask(&line, &basic("ann", "wrong"), body).0, 401, "{line}");
        admin.assert_needs(route, needs, || {
            let (status, reply) = ask(&line, &as_ann, body);
            assert!([200, 403].contains(&status), "{line}: {status} {reply}");
            status == 403 || !reply.contains(success)
        });
    }
    PROBES
        .iter()
        .for_each(|probe| assert_eq!(ask(probe, "", "").0, 200));

    assert_eq!(
        [&as_ann, &basic("logged-out", "")]
            .map(|login| [ask("GET /logout", login, "").0, ask("GET /", login, "").0]),
        [[401, 200], [200, 401]]
    );

    let description: Value = ask("GET /openapi.json", &as_ann, "").1.parse().unwrap();
    let routes = description["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(path, methods)| {
            (methods.as_object().unwrap().keys())
                .map(move |it| format!("{} {path}", it.to_uppercase()))
        });
    let rows = ROWS
        .iter()
        .map(|row| row.0)
        .chain(PROBES)
        .chain(["GET /logout"])
        .map(str::to_owned);
    assert_eq!(BTreeSet::from_iter(routes), rows.collect());
}

#[test]
fn a_stranger_cannot_keep_a_connection() {
    let broker = guarded_broker();
    let mut stream = std::net::TcpStream::connect(broker.http).unwrap();
    let request = "GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n";
    std::io::Write::write_all(&mut stream, request.repeat(2).as_bytes()).unwrap();
    assert_eq!(rest_of(stream).matches(" 200 ").count(), 1);
}

#[test]
fn writing_and_seeing_are_not_reading() {
    let broker = guarded_broker();
    broker.administer("topic create t");
    broker.administer("acl add ann write,describe --topic t");
    let reply = broker.http_send("GET /topics/t/consume", &basic("ann", &password("ann")), "");
    assert_eq!(reply_on(reply).0, 403);
}

#[test]
fn the_text_protocol_is_off() {
    let reply = with_logins(Setup::new(1))
        .start()
        .text("METADATA t\nPRODUCE t 0 k v\n");
    assert!(reply.starts_with("ERROR the text protocol is off") && reply.lines().count() == 1);
}
