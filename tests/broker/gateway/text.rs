//! The text protocol, on the Kafka port.

use std::io::{BufRead, BufReader, Write};

use serde_json::json;

use crate::support::http::{open, reply_on};
use crate::support::{MIB, Setup, wait_until};

/// Without the timestamps.
fn undated(reply: &str) -> Vec<String> {
    let undate = |line: &str| match line.splitn(3, ',').collect::<Vec<_>>()[..] {
        [offset, time, rest] if time.parse::<i64>().is_ok() => format!("{offset},{rest}"),
        _ => line.to_owned(),
    };
    reply.lines().map(undate).collect()
}

#[test]
fn commands_work_in_any_case_with_any_line_end() {
    let broker = Setup::new(2).start();
    let lines = b"\xef\xbb\xbfproduce t 0 k hello, world\r\n\r\nPRODUCE t 0 null 100%\xff\x1b\n  Metadata t\n";
    assert_eq!(broker.text(lines), "OK 0\nOK 1\nMETADATA t PARTITIONS 1\n");
    broker.post("/topics/t/produce", json!({ "key": "a\nb", "value": null }));
    assert_eq!(
        undated(&broker.text("FETCH t 0 0\nfetch t 0 3")),
        [
            "MESSAGES 3",
            "0,k,hello%2C world",
            "1,null,100%25%FF%1B",
            "2,a%0Ab,null",
            "MESSAGES 0"
        ]
    );
    assert_eq!(
        broker.get("/topics/t/consume")["messages"][0]["value"],
        "hello, world"
    );
}

#[test]
fn a_mistake_gets_an_error_and_the_session_goes_on() {
    let broker = Setup::new(1).start();
    broker.post("/topics/t", json!({}));
    let mut stream = open(broker.kafka, b"\n");
    let mut replies = BufReader::new(stream.try_clone().unwrap()).lines();
    for (line, cause) in [
        ("hi", "unknown command"),
        ("PRODUCE t x k v", "expected PRODUCE"),
        ("PRODUCE t 1 k v", "no partition 1"),
        ("PRODUCE \x1b[2J 0 k v", "topic name"),
        ("FETCH t 0 1", "outside the log"),
        ("FETCH none 0 0", "no topic none"),
        ("METADATA none", "no topic none"),
    ] {
        writeln!(stream, "{line}").unwrap();
        let reply = replies.next().unwrap().unwrap();
        assert!(
            reply.starts_with("ERROR ") && reply.contains(cause),
            "{line}: {reply}"
        );
    }
    writeln!(stream, "quit").unwrap();
    assert!(replies.next().is_none());
}

#[test]
fn neither_an_http_request_nor_the_rest_of_a_long_line_runs_as_a_command() {
    let broker = Setup::new(1).start();
    broker.post("/topics/t", json!({}));
    let smuggled = "\r\n\r\nPRODUCE t 0 k v\r\n";
    let (status, body) = reply_on(open(
        broker.kafka,
        format!("POST / HTTP/1.1{smuggled}").as_bytes(),
    ));
    assert!(
        status == 400 && body.contains(&broker.http.port().to_string()),
        "{body}"
    );
    let long = "x".repeat(MIB);
    assert!(
        broker
            .text(format!("POST /{long} HTTP/1.1{smuggled}"))
            .starts_with("HTTP/1.1 400")
    );
    assert_eq!(
        broker.text(format!("PRODUCE t 0 k {long}{smuggled}")),
        "ERROR a line has at most 1048576 bytes\n"
    );
    assert_eq!(
        broker.text(format!("PRODUCE t 0 k {}\n", &long[1000..])),
        "OK 0\n"
    );
}

#[test]
fn a_long_line_has_one_time_limit_however_it_trickles_in() {
    let broker = Setup::new(1).set("connections.max.stall.ms", 500).start();
    let line = format!("PRODUCE t 0 k {}", "x".repeat(10_000));
    let mut stream = open(broker.kafka, line.as_bytes());
    wait_until("it is closed", || stream.write_all(b"x").is_err());
}
