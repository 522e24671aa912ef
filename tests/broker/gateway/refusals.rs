//! Bad HTTP requests get an error that names the cause, and store nothing.

use serde_json::json;

use super::column;
use crate::support::group::ClassicMember;
use crate::support::http::{open, reply_on};
use crate::support::{MIB, Setup};

#[test]
fn each_mistake_is_named() {
    let broker = Setup::new(1)
        .set("auto.create.topics.enable", false)
        .start();
    broker.post("/topics/one", json!({}));
    broker.post(
        "/topics/two",
        json!({ "partitions": 2, "configs": { "cleanup.policy": "compact" } }),
    );
    let huge = json!({ "value": "x".repeat(2 * MIB) }).to_string();
    let holed = format!(r#"{{"records": [{{"value": 1}}, {huge}, {{"value": 1}}]}}"#);
    let many = json!({ "records": vec![json!({}); 10_001] }).to_string();
    let deep = format!("{{\"records\":{}", "[{\"records\":".repeat(10_000));
    for (line, body, status, cause) in [
        ("POST /topics/one/produce", "{\"value\": ", 400, "bad JSON"),
        ("POST /topics/one/produce", "[1]", 400, "JSON object"),
        ("POST /topics/one/produce", &deep, 400, "bad JSON"),
        ("POST /topics/one/produce", r#"{"valeu": 1}"#, 400, "valeu"),
        (
            "POST /topics/one/produce",
            r#"{"key": "k"}"#,
            400,
            "needs a value",
        ),
        (
            "POST /topics/one/produce",
            r#"{"records": [{"value": 1}, {}]}"#,
            400,
            "records[1]",
        ),
        (
            "POST /topics/one/produce",
            r#"{"records": [{"value": 1}, {"value": 1, "partition": 1}]}"#,
            404,
            "0 of 2",
        ),
        ("POST /topics/one/produce", &huge, 413, "MESSAGE_TOO_LARGE"),
        ("POST /topics/one/produce", &holed, 413, "records[1]"),
        ("POST /topics/one/produce", &many, 400, "at most 10000"),
        (
            "POST /topics/one/produce",
            &"x".repeat(20 * MIB),
            413,
            "exceeds the limit",
        ),
        ("POST /topics/two/produce", r#"{"value": 1}"#, 400, "key"),
        (
            "POST /topics/none/produce",
            r#"{"value": 1}"#,
            404,
            "no topic none",
        ),
        ("POST /topics/a%2Fb", "", 400, "topic name"),
        (
            "POST /topics/new",
            r#"{"partitions": 0}"#,
            400,
            "at least 1",
        ),
        (
            "POST /topics/new",
            r#"{"replication_factor": 2}"#,
            400,
            "INVALID_REPLICATION_FACTOR",
        ),
        (
            "POST /topics/new",
            r#"{"configs": {"retention.sm": 1}}"#,
            400,
            "retention.sm",
        ),
        ("GET /topics/none/consume", "", 404, "no topic none"),
        ("GET /topics/none/groups/g", "", 404, "no topic none"),
        ("GET /topics/two/consume", "", 400, "give partition"),
        (
            "GET /topics/two/consume?partition=2",
            "",
            404,
            "no partition 2",
        ),
        (
            "GET /topics/one/consume?offset=1",
            "",
            400,
            "outside the log",
        ),
        (
            "GET /topics/one/consume?offset=-1",
            "",
            400,
            "offset must be",
        ),
        (
            "GET /topics/one/consume?limit=many",
            "",
            400,
            "limit must be",
        ),
        ("GET /topics/one/consume?limt=1", "", 400, "limt"),
        (
            "POST /topics/one/commit",
            r#"{"group": "g", "next_offset": 1}"#,
            400,
            "high watermark",
        ),
        (
            "POST /topics/one/commit",
            r#"{"group": "", "next_offset": 0}"#,
            400,
            "group's name",
        ),
        (
            "POST /topics/two/commit",
            r#"{"group": "g", "next_offset": 0}"#,
            400,
            "give partition",
        ),
        ("GET /groups/nobody", "", 404, "no such group"),
        ("GET /nodes/9", "", 404, "no node 9"),
        ("PUT /topics/one", "", 405, "DELETE"),
    ] {
        let (found, detail) = broker.http_json(line, body).unwrap_err();
        assert!(
            found == status && detail.contains(cause),
            "{line}: {found} {detail}"
        );
    }
    assert_eq!(broker.metric_total("ringmill_appended_records_total"), 0);
    let with_bom = "\u{feff}\r\n{\"value\": 1}\r\n";
    assert_eq!(
        broker
            .http_json("POST /topics/one/produce", with_bom)
            .unwrap()["offset"],
        0
    );
}

#[test]
fn a_group_with_live_members_is_shown_and_takes_no_commit() {
    let broker = Setup::new(1).start();
    let client = &mut broker.connect();
    let (topic, group) = (client.create_topic(1, &[]), client.new_group());
    let member = ClassicMember::new(broker.connect(), &group, &topic).found("");
    let members = &broker.get(&format!("/groups/{}", group.as_str()))["members"];
    assert_eq!(column(members, "member_id"), json!([member.id().as_str()]));
    let commit = json!({ "group": group.as_str(), "next_offset": 0 });
    let refusal = broker.http_json(&format!("POST /topics/{}/commit", topic.name), commit);
    assert_eq!(refusal.unwrap_err().0, 409);
}

#[test]
fn oversized_and_slow_requests_are_told_so() {
    let broker = Setup::new(1).set("connections.max.stall.ms", 300).start();
    let head = "POST /topics/t/produce HTTP/1.1\r\nHost: localhost\r\n";
    for (rest, status) in [
        ("Content-Length: 5000000\r\n\r\n", 413),
        ("Content-Length: 4000000\r\n\r\n{", 408),
        ("Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n", 408),
        ("Content-Le", 408),
    ] {
        let (found, body) = reply_on(open(broker.http, format!("{head}{rest}").as_bytes()));
        assert!(
            found == status && body.contains("detail"),
            "{rest}: {found} {body}"
        );
    }
}

#[test]
fn pages_on_other_sites_can_neither_write_nor_read() {
    let broker = Setup::new(1)
        .set("http.allowed.hosts", "Broker.Example")
        .start();
    broker.post("/topics/t", json!({}));
    let requests = [
        ("POST /topics/t/produce", "{\"value\": 1}"),
        ("GET /topics/t/consume", ""),
        ("GET /metrics", ""),
    ];
    for (headers, status) in [
        (
            "Host: localhost:8082\r\nOrigin: http://other.example\r\n",
            403,
        ),
        (
            "Host: localhost:8082\r\nOrigin: http://localhost:3000\r\n",
            403,
        ),
        ("Host: localhost:8082\r\nOrigin: null\r\n", 403),
        (
            "Host: localhost:8082\r\nSec-Fetch-Site: cross-site\r\nSec-Fetch-Dest: script\r\n",
            403,
        ),
        (
            "Host: rebound.example:8082\r\nOrigin: http://rebound.example:8082\r\n",
            403,
        ),
        ("Host: 127.0.0.1.rebound.example\r\n", 403),
        ("Host: [::1]:8082\r\nOrigin: http://[::1]:8082\r\n", 200),
        (
            "Host: broker.example\r\nOrigin: https://broker.example\r\n",
            200,
        ),
    ] {
        for (line, body) in requests {
            assert_eq!(
                reply_on(broker.http_send(line, headers, body)).0,
                status,
                "{line} {headers}"
            );
        }
    }
    assert_eq!(broker.get("/topics/t/consume")["high_watermark"], 2);
}

#[test]
fn probes_are_answered_when_long_polls_take_every_connection() {
    let broker = Setup::new(2).start();
    let client = &mut broker.connect();
    let topic = client.create_topic(1, &[]);
    let poll = format!("GET /topics/{}/consume?offset=0&wait_ms=30000", topic.name);
    let polls = Vec::from_iter((0..256).map(|_| broker.http_send(&poll, "", "")));
    assert_eq!(broker.http_get("/health/ready").0, 200);
    assert_eq!(broker.http_get("/topics").0, 503);
    client.fill(&topic, 0, 1, 10);
    assert!(
        polls
            .into_iter()
            .all(|it| reply_on(it).1.contains("\"next_offset\":1"))
    );
}
