//! `ringmill txn`, and what `consume` makes of transactions.

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use super::runner::{Cli, column, log};
use crate::support::{Setup, TIMEOUT, unique_name, wait_until};

/// Leaves a transaction open, with one record in it.
fn begin(cli: &Cli, id: &str, topic: &str, value: &str) -> BaseProducer {
    let mut config = ClientConfig::new();
    (config.set("bootstrap.servers", cli.0.to_string()))
        .set("transactional.id", id)
        .set("retry.backoff.ms", "5");
    let producer: BaseProducer = config.create().unwrap();
    (producer.client().fetch_metadata(Some(topic), TIMEOUT)).unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    let record = BaseRecord::<(), _>::to(topic).payload(value);
    producer.send(record).map_err(|(error, _)| error).unwrap();
    producer.flush(TIMEOUT).unwrap();
    producer
}

#[test]
fn an_open_transaction_holds_readers_up_until_it_is_aborted() {
    let (_target, mut client, cli) = Cli::start();
    let (topic, id) = (client.create_topic(1, &[]).name, unique_name());
    let (consume, abort) = (format!("consume {topic} --exit"), format!("txn abort {id}"));
    let until_it_reads =
        |text: &str| wait_until("the markers are written", || cli.text(&consume) == text);
    cli.run(&abort).fails(1, "does not exist");
    (begin(&cli, &id, &topic, "committed").commit_transaction(TIMEOUT)).unwrap();
    until_it_reads("committed\n");
    cli.run(&abort).fails(1, "no transaction to abort");
    assert!(cli.text("txn list").contains(&id) && !cli.text("txn list --open").contains(&id));

    let zombie = begin(&cli, &id, &topic, "aborted");
    cli.pipe("plain", &format!("produce {topic}")).ok();
    assert_eq!(cli.text(&consume), "committed\n");
    assert!(cli.text("txn list --open").contains(&id));
    let described = cli.json(&format!("txn describe {id}"));
    assert_eq!(described["state"], "Ongoing");
    assert_eq!(
        described["partitions"],
        json!([{"topic": topic, "partition": 0}])
    );
    cli.text(&abort);
    until_it_reads("committed\nplain\n");
    assert!(zombie.commit_transaction(TIMEOUT).is_err());
    let all = cli.text(&format!("{consume} --read-uncommitted"));
    assert_eq!(all, "committed\naborted\nplain\n");
}

#[test]
fn a_hanging_transaction_is_found_and_aborted_in_its_partition() {
    let (_target, mut client, cli) = Cli::start();
    let topic = client.create_topic(1, &[]).name;
    let _producer = begin(&cli, &unique_name(), &topic, "hanging");
    let starts = || {
        column(
            &cli.json(&format!("txn producers {topic} -p 0")),
            "txn_start_offset",
        )
    };
    assert_eq!(starts(), json!([0]));
    let abort = format!("txn abort --topic {topic} --partition 0 --start-offset");
    cli.run(&format!("{abort} 1"))
        .fails(1, "no open transaction");
    cli.text(&format!("{abort} 0"));
    assert_eq!(starts(), json!([null]));
    cli.pipe("after", &format!("produce {topic}")).ok();
    assert_eq!(cli.text(&format!("consume {topic} --exit")), "after\n");
}

#[test]
fn a_dump_shows_the_markers() {
    let setup = Setup::new(1);
    let broker = setup.start();
    let (topic, cli) = (broker.connect().create_topic(1, &[]), Cli(broker.kafka));
    let _aborted = begin(&cli, "id", &topic.name, "a");
    (begin(&cli, "id", &topic.name, "b").commit_transaction(TIMEOUT)).unwrap();
    cli.text(&format!("consume {} -n 1", topic.name));
    broker.stop();
    let batches = log("dump --json", &setup.partition_dir(&topic, 0)).ok();
    let markers = column(&batches.json_lines().into(), "marker");
    assert_eq!(markers, json!([null, "abort", null, "commit"]));
    log("verify", &setup.data_dir).ok();
}
