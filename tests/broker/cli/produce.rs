//! `ringmill produce`, read back by a client that shares no code with it.

use kafka_protocol::records::Record;
use serde_json::json;

use super::runner::{Cli, Running, numbers};
use crate::support::batch::CODECS;
use crate::support::{Client, Setup, Topic, unique_name, wait_until};

fn records(client: &mut Client, topic: &Topic, partition: i32) -> Vec<Record> {
    let batches = client.read_log(topic, partition);
    Vec::from_iter(batches.iter().flat_map(|batch| batch.records()))
}

fn values(client: &mut Client, topic: &Topic) -> Vec<Vec<u8>> {
    let records = records(client, topic, 0).into_iter();
    Vec::from_iter(records.map(|record| record.value.unwrap().to_vec()))
}

#[test]
fn a_file_is_taken_as_people_have_it() {
    let (_target, mut client, cli) = Cli::start();
    let topic = client.create_topic(1, &[]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"\xef\xbb\xbfone\r\n\r\ncaf\xe9\0\nlast").unwrap();
    let produce = format!("produce {} {}", topic.name, file.path().display());
    assert!(cli.text(&produce).starts_with("Stored 4 records in "));
    let lines: [&[u8]; 4] = [b"one", b"", b"caf\xe9\0", b"last"];
    assert_eq!(values(&mut client, &topic), lines);
    cli.text(&format!("{produce} --verbatim"));
    assert_eq!(values(&mut client, &topic)[4], b"\xef\xbb\xbfone\r");

    std::fs::write(&file, b"\xff\xfea\0\r\0\n\0").unwrap();
    cli.run(&produce).fails(1, "UTF-16");
    assert_eq!(client.end_offset(&topic, 0), 8);
}

#[test]
fn keys_pick_the_java_clients_partitions() {
    let (_target, mut client, cli) = Cli::start();
    let topic = client.create_topic(7, &[]);
    let produce = format!("produce {} -H from=test --tombstones", topic.name);
    (cli.pipe("abc\ta\tb\nfoobar\t\n", &format!("{produce} -K \\t"))).ok();
    cli.pipe("c", &format!("{produce} --key abc")).ok();
    let mut values = |hash: i32| {
        let records = records(&mut client, &topic, (hash & i32::MAX) % 7);
        assert_eq!(records[0].headers[0].as_deref(), Some(&b"test"[..]));
        Vec::from_iter(records.into_iter().map(|record| record.value))
    };
    assert_eq!(values(479_470_107), [Some("a\tb".into()), Some("c".into())]);
    assert_eq!(values(-790_332_482), [None]);
    let keyless = cli.pipe("k:v\nplain\n", &format!("{produce} -K :"));
    keyless.fails(0, "the first is line 2");
}

#[test]
fn every_codec_and_many_batches_keep_the_order() {
    let (_target, mut client, cli) = Cli::start();
    for (name, codec) in ["none", "gzip", "snappy", "lz4", "zstd"]
        .into_iter()
        .zip(CODECS)
    {
        let topic = client.create_topic(1, &[("max.message.bytes", "2000")]);
        let input = numbers(0..3000);
        cli.pipe(&input, &format!("produce {} -z {name}", topic.name))
            .ok();
        assert_eq!(client.read_log(&topic, 0)[0].codec(), codec);
        assert!(
            values(&mut client, &topic)
                .iter()
                .eq(input.lines().map(str::as_bytes))
        );
    }
}

#[test]
fn a_line_over_the_limit_is_named_and_those_before_it_are_stored() {
    let (_target, mut client, cli) = Cli::start();
    let topic = client.create_topic(1, &[("max.message.bytes", "1000")]);
    let produce = format!("produce {}", topic.name);
    // A batch of one record has 70 bytes around the value.
    let input = [
        "a",
        &"b".repeat(930),
        &"c".repeat(931),
        &"d".repeat(600_000),
        "e",
    ]
    .join("\n");
    let stopped = cli.pipe(&input, &produce).fails(1, "line 3 is too long");
    assert!(stopped.text().starts_with("Stored 2 records"));
    assert_eq!(client.end_offset(&topic, 0), 2);

    let went_on = cli.pipe(&input, &format!("{produce} --keep-going --json"));
    let summary = json!({"topic": topic.name, "stored": 3, "skipped": 2, "in_doubt": 0});
    assert_eq!(went_on.fails(1, "line 4").json(), summary);
    assert_eq!(values(&mut client, &topic)[4], b"e");
}

#[test]
fn small_segments_take_lines_as_long_as_the_broker_does() {
    let (_target, mut client, cli) = Cli::start();
    let topic = client.create_topic(1, &[("segment.bytes", "65536")]);
    let line = "x".repeat(100_000);
    cli.pipe(&line, &format!("produce {}", topic.name)).ok();
    assert_eq!(values(&mut client, &topic), [line.as_bytes()]);
}

#[test]
fn a_line_that_the_broker_refuses_is_named() {
    let (_target, mut client, cli) = Cli::start();
    let topic = client.create_topic(1, &[("cleanup.policy", "compact")]);
    let refused = cli.pipe("a:1\nb\n", &format!("produce {} -K :", topic.name));
    assert!(
        refused
            .fails(1, "line 2")
            .text()
            .starts_with("Stored 0 records")
    );
    assert_eq!(client.end_offset(&topic, 0), 0);
}

#[test]
fn a_slow_pipe_is_stored_as_it_comes_into_a_new_topic() {
    let (_target, _, cli) = Cli::start();
    let name = unique_name();
    let mut producing = Running::on_terminal(cli.command(&format!("produce {name}")));
    producing.feed(b"first\nunfinished");
    producing.until_printed("1 record stored");
    assert_eq!(cli.text(&format!("consume {name} --exit")), "first\n");
    let ended = producing.interrupt().fails(130, "");
    assert!(ended.text().contains("Stored 1 record in"), "{ended:?}");
}

#[test]
fn a_broker_that_stays_away_leaves_an_honest_count() {
    let broker = Setup::new(1).start();
    let (mut client, cli) = (broker.connect(), Cli(broker.kafka));
    let topic = client.create_topic(1, &[]);
    let mut producing = cli.spawn(&format!("produce {} --timeout 300ms --json", topic.name));
    producing.feed(b"a\n");
    wait_until("it is stored", || client.end_offset(&topic, 0) == 1);
    broker.freeze();
    producing.feed(b"b\nc\n");
    let summary = producing.finish().fails(3, "gave up").json();
    assert_eq!([&summary["stored"], &summary["in_doubt"]], [1, 2]);
}
