//! Records and offsets over HTTP are the ones that Kafka clients see.

use serde_json::json;

use super::column;
use crate::support::group::commit;
use crate::support::http::reply_on;
use crate::support::transaction::Transactor;
use crate::support::{Batch, Setup, batch};

#[test]
fn a_topic_is_created_once_and_described() {
    let broker = Setup::new(2).start();
    let wanted = json!({ "partitions": 3, "configs": { "retention.ms": 60000, "cleanup.policy": "compact" } });
    for existed in [false, true] {
        let created = json!({ "topic": "orders", "status": "created", "existed": existed });
        assert_eq!(broker.post("/topics/orders", wanted.clone()), created);
    }
    broker.http_json("POST /topics/plain", "").unwrap();
    let topics = &broker.get("/topics")["topics"];
    assert_eq!(
        (column(topics, "topic"), column(topics, "partition_count")),
        (json!(["orders", "plain"]), json!([3, 1]))
    );
    broker.post(
        "/topics/orders/produce",
        json!({ "key": "k", "value": 1, "partition": 2 }),
    );
    let topic = broker.get("/topics/orders");
    assert_eq!(
        column(&topic["partitions"], "high_watermark"),
        json!([0, 0, 1])
    );
    assert_eq!(topic["configs"]["retention.ms"], "60000");
    assert_eq!(topic["overridden"].as_array().unwrap().len(), 2);
}

#[test]
fn records_pass_between_http_and_kafka() {
    let broker = Setup::new(2).start();
    let client = &mut broker.connect();
    let topic = client.create_topic(1, &[]);
    let path = format!("/topics/{}", topic.name);
    let sent = json!({ "key": "k", "value": { "n": [1, "é"] }, "headers": { "h": "v" } });
    let produced = broker.post(&format!("{path}/produce"), sent.clone());
    assert_eq!(
        (&produced["offset"], &produced["record"]["value"]),
        (&json!(0), &sent["value"])
    );
    let stored = client.read_log(&topic, 0)[0].records().remove(0);
    assert_eq!(stored.value.unwrap(), r#"{"n":[1,"é"]}"#);
    assert_eq!((stored.key.unwrap(), stored.headers.len()), ("k".into(), 1));

    for codec in batch::CODECS {
        let values = [&b"plain text"[..], &[0xff, 0]].map(Into::into);
        client
            .produce(&topic, 0, &Batch::of(values).codec(codec).encode())
            .unwrap();
    }
    let page = broker.get(&format!("{path}/consume"));
    assert_eq!(
        [
            &page["start_offset"],
            &page["next_offset"],
            &page["high_watermark"]
        ],
        [0, 10, 11]
    );
    assert_eq!(page["messages"][0], produced["record"]);
    let page = broker.get(&format!("{path}/consume?offset=8&limit=2"));
    assert_eq!(
        column(&page["messages"], "value"),
        json!(["/wA=", "plain text"])
    );
    assert_eq!(
        column(&page["messages"], "encoding"),
        json!(["base64", null])
    );

    let later = batch::now_ms() + 100_000;
    client
        .produce(&topic, 0, &Batch::counted(1).timestamps([later]).encode())
        .unwrap();
    for (at, expected) in [(later, 11), (later + 1, 12)] {
        assert_eq!(
            broker.get(&format!("{path}/consume?ts_ms={at}"))["start_offset"],
            expected
        );
    }
}

#[test]
fn keys_pick_partitions_and_the_rest_take_turns() {
    let broker = Setup::new(1)
        .set("num.partitions", 1009)
        .set("memory", "128MiB")
        .start();
    // The Java client hashes this key to 479470107.
    let keyed = broker.post("/topics/wide/produce", json!({ "key": "abc", "value": 0 }));
    assert_eq!(keyed["partition"], 479_470_107 % 1009);

    broker.post(
        "/topics/narrow",
        json!({ "partitions": 3, "configs": { "max.message.bytes": 2000 } }),
    );
    let records = Vec::from_iter((0..300).map(|n| json!({ "value": format!("{n:0100}") })));
    let places = &broker.post("/topics/narrow/produce", json!({ "records": records }))["records"];
    for partition in 0..3 {
        let page = broker.get(&format!(
            "/topics/narrow/consume?partition={partition}&limit=1000"
        ));
        let own = (0..300).filter(|n| places[n]["partition"] == partition);
        let (offsets, values): (Vec<_>, Vec<_>) = own
            .map(|n| (places[n]["offset"].clone(), records[n]["value"].clone()))
            .unzip();
        assert_eq!(
            (column(&page["messages"], "offset"), offsets.len()),
            (json!(offsets), 100)
        );
        assert_eq!(column(&page["messages"], "value"), json!(values));
    }
}

#[test]
fn a_long_poll_ends_with_the_first_committed_record() {
    let broker = Setup::new(2).start();
    let client = &mut broker.connect();
    let (topic, mut producer) = (client.create_topic(1, &[]), Transactor::new(client, true));
    let path = format!("/topics/{}/consume", topic.name);
    assert_eq!(
        broker.get(&format!("{path}?wait_ms=20"))["messages"],
        json!([])
    );
    let waiting = broker.http_send(&format!("GET {path}?offset=0&wait_ms=30000"), "", "");
    for (value, commits) in [("aborted", false), ("committed", true)] {
        producer.write(client, &topic, 0, value).unwrap();
        producer.end(client, commits).unwrap();
    }
    let page: serde_json::Value = serde_json::from_str(&reply_on(waiting).1).unwrap();
    assert_eq!(
        (column(&page["messages"], "value"), &page["next_offset"]),
        (json!(["committed"]), &json!(4))
    );
    let all = broker.get(&format!("{path}?isolation=read_uncommitted"));
    assert_eq!(
        column(&all["messages"], "value"),
        json!(["aborted", "committed"])
    );
    producer.write(client, &topic, 0, "still open").unwrap();
    for (isolation, start) in [("read_committed", 4), ("read_uncommitted", 5)] {
        let page = broker.get(&format!("{path}?offset=latest&isolation={isolation}"));
        assert_eq!(page["start_offset"], start, "{isolation}");
    }
}

#[test]
fn a_group_resumes_at_its_commit_and_its_lag_leaves_out_what_is_deleted() {
    let broker = Setup::new(2).start();
    let client = &mut broker.connect();
    let (topic, group) = (client.create_topic(2, &[]), client.new_group());
    (0..2).for_each(|partition| _ = client.fill(&topic, partition, 10, 5));
    let (path, name) = (format!("/topics/{}", topic.name), group.as_str());
    let start =
        || broker.get(&format!("{path}/consume?partition=0&group={name}"))["start_offset"].clone();
    let lag = || {
        let lag = broker.get(&format!("{path}/groups/{name}"));
        json!([lag["committed_offset"], lag["high_watermark"], lag["lag"]])
    };
    assert_eq!(
        (start(), start(), lag()),
        (json!(0), json!(0), json!([0, 20, 20]))
    );

    let committed = broker.post(
        &format!("{path}/commit"),
        json!({ "group": name, "next_offset": 3, "partition": 0 }),
    );
    assert_eq!(committed["committed_offset"], 3);
    assert_eq!(Vec::from_iter(client.offsets(&group).into_values()), [3]);
    client.commit(&commit(&group, &topic, 1, 9)).unwrap();
    assert_eq!((start(), lag()), (json!(3), json!([12, 20, 8])));
    client.delete_records(&topic, 0, 6).unwrap();
    assert_eq!((start(), lag()), (json!(6), json!([12, 20, 5])));
    assert_eq!(broker.get(&format!("/groups/{name}"))["lag"], 5);
    assert_eq!(
        column(&broker.get("/groups")["groups"], "group"),
        json!([name])
    );
}
