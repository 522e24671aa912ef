//! `ringmill consume` without a group.

use bytes::Bytes;
use serde_json::json;

use super::runner::{Cli, Running, numbers};
use crate::support::batch::{CODECS, now_ms};
use crate::support::{Batch, HOUR_MS, Setup, wait_until};

fn batch_of(range: std::ops::Range<usize>) -> Batch {
    Batch::of(range.map(|number| number.to_string().into()))
}

#[test]
fn it_starts_and_stops_where_it_is_told_in_every_codec() {
    let (_target, mut client, cli) = Cli::start();
    let (topic, now) = (client.create_topic(1, &[]), now_ms());
    for (index, codec) in CODECS.into_iter().enumerate() {
        let times = [now - (5 - index as i64) * HOUR_MS; 4];
        let batch = batch_of(4 * index..4 * index + 4).timestamps(times);
        client
            .produce(&topic, 0, &batch.codec(codec).encode())
            .unwrap();
    }
    for (flags, expected) in [
        ("--exit", 0..20),
        ("--from 5 -n 6", 5..11),
        ("--from -3 --exit", 17..20),
        ("--from -99 -n 1", 0..1),
        ("--from 150m --exit", 12..20),
        ("--from 1s --exit", 0..0),
        ("--from latest --exit", 0..0),
        ("-n 0", 0..0),
    ] {
        let ended = cli.run(&format!("consume {} {flags}", topic.name)).ok();
        assert_eq!(
            (ended.text(), &*ended.said),
            (numbers(expected), ""),
            "{flags}"
        );
    }
    let consume = format!("consume {}", topic.name);
    (cli.run(&format!("{consume} --from 21 --exit"))).fails(0, "no offset 21");
    (cli.run(&format!("{consume}-not"))).fails(1, "does not exist");
}

#[test]
fn bytes_reach_a_pipe_as_they_are_and_a_terminal_escaped() {
    let (_target, mut client, cli) = Cli::start();
    let topic = client.create_topic(2, &[]);
    let mut batch = Batch::of([Bytes::from_static(b"\x1b[2J\xff")]).timestamps([1000]);
    batch.records[0].key = Some("\u{9b}k".into());
    batch.records[0].headers.insert("h".into(), None);
    client.produce(&topic, 1, &batch.encode()).unwrap();
    client.produce(&topic, 0, &batch_of(0..1).encode()).unwrap();
    let consume = format!("consume {} --exit -p 1", topic.name);

    let piped = cli.run(&format!("{consume} --offsets -K =")).ok();
    assert_eq!(
        piped.bytes,
        b"1\t0\t1970-01-01T00:00:01.000Z\t\xc2\x9bk=\x1b[2J\xff\n"
    );
    let shown = Running::on_terminal(cli.command(&format!("{consume} -K ="))).finish();
    assert_eq!(shown.ok().text().trim_end(), r"\u{9b}k=\u{1b}[2J\xff");
    let expected = json!({
        "topic": topic.name, "partition": 1, "offset": 0, "ts_ms": 1000, "key": "\u{9b}k",
        "value": "G1sySv8=", "encoding": "base64", "headers": [{"key": "h", "value": null}],
    });
    assert_eq!(cli.json(&consume), expected);
}

#[test]
fn it_follows_new_records_and_partitions_until_interrupted() {
    let (_target, mut client, cli) = Cli::start();
    let name = client.create_topic(1, &[]).name;
    let consuming = cli.spawn(&format!("consume {name}"));
    cli.pipe("old", &format!("produce {name}")).ok();
    consuming.until_printed("old\n");
    cli.text(&format!("topic alter {name} -p 2"));
    cli.pipe("new", &format!("produce {name} -p 1")).ok();
    consuming.until_printed("new\n");
    assert_eq!(consuming.interrupt().ok().text(), "old\nnew\n");
}

#[test]
fn it_crosses_the_gaps_of_compaction_and_notices_a_deleted_topic() {
    let broker = Setup::new(1).set("log.cleaner.backoff.ms", 1).start();
    let (mut client, cli) = (broker.connect(), Cli(broker.kafka));
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.bytes", "1024"),
        ("min.cleanable.dirty.ratio", "0.01"),
    ];
    let topic = client.create_topic(1, &settings);
    let input = format!("first:1\n{}last:3", "again:2\n".repeat(1000));
    cli.pipe(input, &format!("produce {} -K :", topic.name))
        .ok();
    let consume = format!("consume {}", topic.name);
    wait_until("the log is compacted", || {
        let text = cli.text(&format!("{consume} --exit"));
        assert!(text.starts_with("1\n2\n") && text.ends_with("2\n3\n"));
        text.lines().count() < 200
    });
    let consuming = cli.spawn(&consume);
    consuming.until_printed("3\n");
    client.delete_topic(&topic).unwrap();
    consuming.finish().fails(1, "does not exist");
}

#[test]
fn several_topics_are_read_by_name_or_by_a_pattern_that_takes_new_ones() {
    let (_target, _, cli) = Cli::start();
    let name = crate::support::unique_name();
    let fill = |suffix: &str| {
        cli.text(&format!("topic create {name}-{suffix}"));
        cli.pipe(format!("{suffix}\n"), &format!("produce {name}-{suffix}"))
            .ok();
    };
    ["a", "b", "ab"].into_iter().for_each(fill);
    let read = cli
        .run(&format!("consume {name}-a {name}-b --exit --json"))
        .ok()
        .json_lines();
    let pairs = std::collections::BTreeSet::from_iter(
        read.iter()
            .map(|it| format!("{} {}", it["topic"].as_str().unwrap(), it["value"])),
    );
    assert!(
        pairs
            .into_iter()
            .eq(["a", "b"].map(|it| format!("{name}-{it} \"{it}\"")))
    );
    cli.run(&format!("consume --pattern {name} --exit"))
        .fails(1, "no topic matches");

    let readers = ["", " --group g"]
        .map(|group| cli.spawn(&format!("consume --pattern {name}-. --offsets{group}")));
    for reader in &readers {
        ["\ta\n", "\tb\n"]
            .into_iter()
            .for_each(|it| reader.until_printed(it));
    }
    cli.text(&format!("topic delete {name}-a"));
    fill("c");
    for reader in readers {
        reader.until_printed(&format!("{name}-c\t0\t0\t"));
        assert_eq!(reader.interrupt().ok().text().lines().count(), 3);
    }
}
