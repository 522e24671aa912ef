//! `ringmill group`, and `consume --group`.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::json;

use super::runner::{Cli, column, numbers};
use crate::support::{Setup, unique_name, wait_until};

#[test]
fn a_group_resumes_seeks_and_is_deleted() {
    let (_target, mut client, cli) = Cli::start();
    let topic = client.create_topic(1, &[]);
    let (name, group) = (&topic.name, &format!("{}\x1b[2J", unique_name()));
    let (consume, describe) = (
        format!("consume {name} -g {group}"),
        format!("group describe {group}"),
    );
    cli.run(&describe).fails(1, "does not exist");
    cli.pipe(numbers(0..10), &format!("produce {name}")).ok();
    assert_eq!(cli.text(&format!("{consume} --from 1 -n 2")), numbers(1..3));
    assert_eq!(cli.text(&format!("{consume} --from 1 -n 1")), numbers(3..4));
    let described = cli.json(&describe);
    assert_eq!(
        (&described["state"], &described["lag"]),
        (&json!("Empty"), &json!(6))
    );
    client.delete_records(&topic, 0, 5).unwrap();
    assert_eq!(cli.json(&describe)["lag"], 5);
    let resumed = cli.run(&format!("{consume} --exit"));
    assert_eq!(resumed.fails(0, "no offset 4").text(), numbers(5..10));
    assert!(cli.text("group list").contains(r"\u{1b}[2J"));

    let seek = format!("group seek {group} --to");
    let moved = json!([{"topic": name, "partition": 0, "old_offset": 10, "new_offset": 5}]);
    assert_eq!(cli.json(&format!("{seek} earliest --dry-run")), moved);
    assert_eq!(cli.json(&describe)["lag"], 0);
    cli.text(&format!("{seek} -2"));
    assert_eq!(cli.text(&format!("{consume} --exit")), numbers(8..10));

    cli.text(&format!("group delete {group} --topic {name}"));
    cli.run(&format!("{seek} 7")).fails(1, "--topic");
    cli.text(&format!("group delete {group}"));
    (cli.run(&format!("group delete {group}"))).fails(1, "does not exist");
    cli.text(&format!("{seek} 7 --topic {name} --partition 0"));
    assert_eq!(cli.json(&describe)["lag"], 3);
}

#[test]
fn members_share_the_partitions_and_hand_them_on() {
    let (_target, mut client, cli) = Cli::start();
    let (name, group) = (client.create_topic(2, &[]).name, unique_name());
    let members = [(); 2].map(|()| cli.spawn(&format!("consume {name} -g {group}")));
    wait_until("each has a partition", || {
        let described = cli.run(&format!("group describe {group} --json"));
        described.status == Some(0)
            && column(&described.json()["members"], "partition_count") == json!([1, 1])
    });
    let produce = |text: &str| {
        for partition in 0..2 {
            cli.pipe(text, &format!("produce {name} -p {partition}"))
                .ok();
        }
    };
    produce("shared");
    members.iter().for_each(|it| it.until_printed("shared\n"));
    (cli.run(&format!("group seek {group} --to 0"))).fails(1, "2 members");
    (cli.run(&format!("group delete {group}"))).fails(1, "has members");

    let [leaver, stayer] = members;
    assert_eq!(
        leaver.interrupt().fails(0, "1 of 2 partitions").text(),
        "shared\n"
    );
    produce("alone");
    stayer.until_printed("alone\nalone\n");
    assert_eq!(stayer.interrupt().ok().text(), "shared\nalone\nalone\n");
    assert_eq!(cli.json(&format!("group describe {group}"))["lag"], 0);
}

#[test]
fn it_joins_librdkafka_under_either_protocol() {
    let setup = Setup::new(1).set("group.consumer.heartbeat.interval.ms", 50);
    let broker = setup.start();
    let (mut client, cli) = (broker.connect(), Cli(broker.kafka));
    let name = client.create_topic(2, &[]).name;
    for protocol in ["classic", "consumer"] {
        let group = unique_name();
        let mut config = ClientConfig::new();
        (config.set("bootstrap.servers", broker.kafka.to_string()))
            .set("group.id", &group)
            .set("group.protocol", protocol);
        if protocol == "classic" {
            config.set("heartbeat.interval.ms", "50");
        }
        let other: BaseConsumer = config.create().unwrap();
        other.subscribe(&[&name]).unwrap();
        let until_it_has = |count| {
            wait_until("librdkafka has its share", || {
                other.poll(Duration::ZERO);
                other.assignment().unwrap().count() == count
            });
        };
        until_it_has(2);
        let consuming = cli.spawn(&format!("consume {name} -g {group}"));
        until_it_has(1);
        wait_until("both have a partition", || {
            other.poll(Duration::ZERO);
            let described = cli.json(&format!("group describe {group}"));
            assert_eq!(described["protocol"], protocol);
            column(&described["members"], "partition_count") == json!([1, 1])
        });
        consuming.interrupt().ok();
    }
}

#[test]
fn a_share_group_is_configured_consumed_reset_and_deleted() {
    let (_target, mut client, cli) = Cli::start();
    let name = &client.create_topic(1, &[]).name;
    let (consume, describe) = (
        format!("consume {name} --share-group {name} -n"),
        format!("group describe {name}"),
    );
    cli.run(&format!("group config {name} share.ordering=random"))
        .fails(1, "none or key");
    assert!(
        cli.text(&format!(
            "group config {name} share.auto.offset.reset=earliest"
        ))
        .contains("earliest")
    );
    cli.pipe(numbers(0..10), &format!("produce {name}")).ok();
    assert_eq!(cli.text(&format!("{consume} 3")), numbers(0..3));
    assert_eq!(cli.text(&format!("{consume} 2")), numbers(3..5));
    let described = cli.json(&describe);
    assert_eq!(
        [
            &described["lag"],
            &described["in_flight"],
            &described["redeliveries"]
        ],
        [5, 0, 0]
    );
    assert_eq!(column(&described["offsets"], "start_offset"), json!([5]));

    cli.text(&format!("group seek {name} --to 1"));
    assert_eq!(cli.text(&format!("{consume} 1")), numbers(1..2));
    cli.text(&format!("group delete {name} --topic {name}"));
    assert_eq!(cli.text(&format!("{consume} 1")), numbers(0..1));
    cli.text(&format!("group delete {name}"));
    cli.run(&describe).fails(1, "does not exist");
    cli.text(&format!("group seek {name} --share-group -t {name} --to 7"));
    assert_eq!(cli.text(&format!("{consume} 1")), numbers(7..8));
}
