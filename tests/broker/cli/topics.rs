//! `ringmill topic`.

use serde_json::json;

use super::runner::{Cli, column, numbers};
use crate::support::{unique_name, wait_until};

#[test]
fn a_topic_is_created_altered_and_deleted() {
    let (_target, _, cli) = Cli::start();
    let name = unique_name();
    let create = format!("topic create {name} -p 2 -r 1 -c retention.ms=60000");
    let created = format!("Created topic {name}, with 2 partitions of 1 replica.\n");
    assert_eq!(cli.text(&create), created);
    cli.run(&create).fails(1, "TOPIC_ALREADY_EXISTS");
    assert_eq!(
        cli.json(&format!("{create} --if-not-exists"))["status"],
        "exists"
    );
    let row = json!({"topic": name, "partition_count": 2, "replication_factor": 1});
    assert!(cli.json("topic list").as_array().unwrap().contains(&row));

    let alter = format!("topic alter {name}");
    (cli.run(&format!("{alter} -p 9 -c retention.ms=soon"))).fails(1, "retention.ms");
    cli.run(&format!("{alter} -p 1"))
        .fails(1, "has 2 partitions");
    cli.text(&format!(
        "{alter} -p 3 -c segment.ms=70000 --unset retention.ms"
    ));
    let describe = format!("topic describe {name}");
    let settings = json!([{"setting": "segment.ms", "value": "70000", "source": "topic"}]);
    wait_until("the settings show", || {
        cli.json(&describe)["configs"] == settings
    });
    cli.pipe("a\nb\n", &format!("produce {name} -p 1")).ok();
    let ends = column(&cli.json(&describe)["partitions"], "high_watermark");
    assert_eq!(ends, json!([0, 2, 0]));
    assert!(
        cli.text(&format!("{describe} --all"))
            .contains("cleanup.policy")
    );

    let deleted = cli.run(&format!("topic delete {name}-not {name}"));
    let deleted = deleted.fails(1, "-not\" does not exist");
    assert_eq!(deleted.text(), format!("Deleted topic {name}.\n"));
    wait_until("it is gone", || {
        cli.run(&describe).said.contains("does not exist")
    });
    let refused = cli.run("topic create a\x1b[2J").fails(1, "INVALID_TOPIC");
    assert!(!refused.said.contains('\x1b'));
}

#[test]
fn trimming_deletes_only_what_is_asked() {
    let (_target, mut client, cli) = Cli::start();
    let topic = client.create_topic(2, &[]);
    let name = &topic.name;
    cli.pipe(numbers(0..10), &format!("produce {name} -p 0"))
        .ok();
    let trim = format!("topic trim {name} --before");
    let expected = "\
PARTITION  OLD-START  NEW-START  DELETED
        0          0          8        8
        1          0          0        0
";
    assert_eq!(cli.text(&format!("{trim} -2 --dry-run")), expected);
    cli.run(&format!("{trim} 11 -p 0"))
        .fails(1, "ends at offset 10");
    cli.run(&format!("{trim} 1 -p 2"))
        .fails(1, "partitions 0 to 1");
    cli.text(&format!("{trim} 1h"));
    assert_eq!(client.start_offset(&topic, 0), 0);
    cli.text(&format!("{trim} 4 -p 0"));
    assert_eq!(cli.text(&format!("consume {name} --exit")), numbers(4..10));
    cli.text(&format!("{trim} latest"));
    assert_eq!(client.start_offset(&topic, 0), 10);
}

#[test]
fn deleting_asks_first_at_a_terminal() {
    let (_target, _, cli) = Cli::start();
    let name = crate::support::unique_name();
    cli.text(&format!("topic create {name}"));
    cli.pipe("line\n", &format!("produce {name}")).ok();
    let answer = |words: &str, answer| {
        super::runner::Running::answering(cli.command(&format!("topic {words} {name}")), answer)
            .status
    };
    assert_eq!(
        [answer("delete", ""), answer("trim --before latest", "no")],
        [Some(1); 2]
    );
    assert_eq!(cli.text(&format!("consume {name} --exit")), "line\n");
    assert_eq!(
        [
            answer("trim --before latest --yes", "no"),
            answer("delete", "Y")
        ],
        [Some(0); 2]
    );
}
