//! `ringmill cluster`, and the other commands through a failover.

use serde_json::json;

use super::runner::{Cli, column, numbers};
use crate::support::cluster::Cluster;
use crate::support::wait_until;

#[test]
fn a_node_is_drained_refilled_and_removed() {
    let cluster = Cluster::of_three();
    let cli = Cli(cluster.nodes[&1].kafka);
    cli.text("topic create pairs -p 6 -r 2");
    cli.text("topic create triple -r 3");
    cli.pipe(numbers(0..100), "produce pairs --key k").ok();
    let nodes = |field| column(&cli.json("cluster status")["nodes"], field);
    assert_eq!(cli.json("cluster status --check")["healthy"], true);
    assert_eq!(nodes("voter"), json!([true, true, true]));
    cli.run("cluster drain 9").fails(1, "node 9 does not exist");
    cli.run("cluster remove 3").fails(1, "drain 3");
    cli.run("cluster drain 3").fails(1, "--shrink");
    let plan = cli.json("cluster drain 3 --shrink --dry-run");
    assert_eq!(nodes("replicas"), json!([5, 5, 5]));
    assert_eq!(cli.json("cluster drain 3 --shrink"), plan);
    assert_eq!(nodes("replicas"), json!([7, 7, 0]));

    cli.text("topic delete triple");
    cli.text("cluster uncordon 3");
    cli.text("cluster rebalance");
    assert_eq!(
        [nodes("replicas"), nodes("leaders")],
        [json!([4, 4, 4]), json!([2, 2, 2])]
    );
    assert_eq!(cli.json("cluster rebalance"), json!([]));

    cli.run("cluster drain 3 --no-wait")
        .fails(0, "Moving 4 partitions");
    wait_until("the node is empty", || nodes("replicas")[2] == 0);
    cli.text("cluster remove 3");
    assert_eq!(nodes("node"), json!([1, 2]));
    assert_eq!(cli.text("consume pairs --exit"), numbers(0..100));
}

#[test]
fn every_line_is_stored_and_read_once_though_its_leader_is_killed() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&[2, 1, 3], &[("max.message.bytes", "4000")]);
    let alone = cluster.create_on(&[2], &[]).name;
    let (cli, name) = (Cli(cluster.nodes[&2].kafka), &topic.name);
    let consuming = cli.spawn(&format!("consume {name} -n 60000"));
    let mut producing = cli.spawn(&format!("produce {name} --json"));
    producing.feed(numbers(0..10).as_bytes());
    consuming.until_printed("9\n");
    // More than a pipe holds, so batches are in flight when this returns.
    producing.feed(numbers(10..50_000).as_bytes());
    cluster.kill(2);
    producing.feed(numbers(50_000..60_000).as_bytes());
    assert_eq!(producing.finish().ok().json()["stored"], 60_000);
    assert!(consuming.finish().ok().text() == numbers(0..60_000));
    assert_eq!(cluster.leader(&topic).end_offset(&topic, 0), 60_000);

    cluster.until_all_see(&[1, 3]);
    let status = format!(
        "cluster status --check --json -b {}",
        cluster.nodes[&1].kafka
    );
    let status = cli.run(&status).fails(1, "").json();
    assert_eq!(
        column(&status["nodes"], "state"),
        json!(["up", "down", "up"])
    );
    assert_eq!(status["leaderless"], 1);
    assert!(status["problems"][2].as_str().unwrap().contains(name));
    let cli = Cli(cluster.nodes[&1].kafka);
    cli.run("cluster drain 2 --shrink").fails(1, "no leader");
    let described = cli.json(&format!("topic describe {alone}"));
    assert_eq!(column(&described["partitions"], "leader"), json!([null]));
}

#[test]
fn a_groups_lag_is_unknown_while_one_of_its_partitions_has_no_leader() {
    let mut cluster = Cluster::of_three();
    let cli = Cli(cluster.nodes[&1].kafka);
    for node in [1, 2] {
        let name = cluster.create_on(&[node], &[]).name;
        cli.pipe("line\n", &format!("produce {name}")).ok();
        cli.text(&format!("group seek reader --to 0 --topic {name}"));
    }
    assert_eq!(cli.json("group describe reader")["lag"], 2);
    cluster.kill(2);
    cluster.until_all_see(&[1, 3]);
    let described = cli.json("group describe reader");
    assert_eq!(column(&described["offsets"], "lag"), json!([1, null]));
    assert_eq!(described["lag"], json!(null));
}

#[test]
fn replicas_leaders_and_voters_are_changed_without_java() {
    let mut cluster = Cluster::of_three();
    let cli = Cli(cluster.nodes[&1].kafka);
    let topic = cluster.create_on(&[2], &[]);
    let (name, first) = (&topic.name, || {
        cli.json(&format!("topic describe {}", topic.name))["partitions"][0].clone()
    });
    cli.pipe(numbers(0..100), &format!("produce {name}")).ok();
    assert!(
        cli.json("cluster status --check")["warnings"][0]
            .as_str()
            .unwrap()
            .contains(name)
    );
    cli.run(&format!("topic alter {name} -r 4 -p 2"))
        .fails(1, "4 replicas need");
    cli.text(&format!("topic alter {name} -r 3"));
    cli.text(&format!("topic alter {name} -r 2"));
    let replicas = first()["replicas"].clone();
    assert_eq!(
        cli.json("topic list")[0],
        json!({ "topic": name, "partition_count": 1, "replication_factor": 2 })
    );
    assert_eq!(
        (
            first()["in_sync"].as_array().unwrap().len(),
            cli.text(&format!("consume {name} --exit"))
        ),
        (2, numbers(0..100))
    );
    assert_eq!(cli.json("cluster elect")["elected"], json!([]));
    assert_eq!(first()["leader"], replicas[0]);

    cluster.start(&[4]);
    cli.text("cluster voter add 4");
    cli.text("cluster voter remove 2");
    cli.run("cluster voter add 9")
        .fails(1, "node 9 does not exist");
    cluster.until_quorum_is(&[1, 3, 4], &[2]);

    let (pair, alone) = (
        cluster.create_on(&[1, 2], &[]),
        cluster.create_on(&[2], &[]).name,
    );
    cluster.wipe(2);
    cluster.until_in_sync(&pair, &[1]);
    let problems = cli.json("cluster status")["problems"].clone();
    let refusing = problems
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it.as_str())
        .find(|it| it.contains("refusing acks=all"));
    assert!(refusing.unwrap().contains(&pair.name), "{problems}");
    cluster.start(&[2]);
    cli.run(&format!("cluster elect {alone} --unclean"))
        .fails(1, "--yes");
    assert_eq!(
        cli.json(&format!("cluster elect {alone} --unclean --yes"))["elected"],
        json!([format!("{alone}-0")])
    );
}
