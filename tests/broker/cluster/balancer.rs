//! The cluster balances itself, with no command.

use serde_json::{Value, json};

use crate::cli::runner::{Cli, column, numbers};
use crate::support::cluster::{Cluster, FOUNDERS};
use crate::support::{Code, Setup, wait_until};

fn eager() -> Setup {
    let setup = Setup::new(1).set("replica.rebalance.interval.ms", 50);
    setup.set("node.timeout.ms", 1000)
}

/// Without racks, which would decide most places.
fn start(cluster: &mut Cluster, ids: &[i32]) {
    let start = |id: &i32| {
        let setup = cluster.setup(*id).set("rack", "none");
        (*id, std::thread::spawn(move || setup.start()))
    };
    for (id, starting) in Vec::from_iter(ids.iter().map(start)) {
        cluster.nodes.insert(id, starting.join().unwrap());
    }
}

#[track_caller]
fn until_nodes_have(cli: &Cli, field: &str, expected: Value) {
    let has_them = || column(&cli.json("cluster status")["nodes"], field) == expected;
    wait_until(&format!("the nodes have {field} {expected}"), has_them);
}

#[test]
fn a_new_node_is_filled_and_a_dead_one_replaced() {
    let mut cluster = Cluster::plan(eager().set("replica.rebalance.node.timeout.ms", 3000));
    start(&mut cluster, &FOUNDERS);
    cluster.until_all_see(&FOUNDERS);
    let cli = Cli(cluster.nodes[&1].kafka);
    cli.text("topic create orders -p 12 -r 3");
    cli.pipe(numbers(0..1000), "produce orders --key k").ok();

    start(&mut cluster, &[4]);
    until_nodes_have(&cli, "replicas", json!([9, 9, 9, 9]));
    until_nodes_have(&cli, "leaders", json!([3, 3, 3, 3]));

    let by_hand = cluster.create_on(&[1, 2], &[]);
    cluster.kill(2);
    until_nodes_have(&cli, "replicas", json!([13, 1, 12, 12]));
    cluster.until_quorum_is(&[1, 3, 4], &[2]);
    assert_eq!(cluster.any().partition(&by_hand).replica_nodes, [1, 2]);
    assert_eq!(cli.text("consume orders --exit"), numbers(0..1000));
    let logged = |text| {
        cluster
            .nodes
            .values()
            .any(|it| !it.lines_with(text).is_empty())
    };
    assert!(logged("a node is dead") && logged("to even out load"));
}

#[test]
fn turned_off_it_moves_no_replica_and_leaders_still_return() {
    let mut cluster = Cluster::plan(eager().set("auto.replica.rebalance.enable", false)).found();
    let cli = Cli(cluster.nodes[&1].kafka);
    cli.text("topic create orders -p 9 -r 3");
    cluster.start(&[4]);
    cluster.stop(2);
    cluster.start(&[2]);
    until_nodes_have(&cli, "leaders", json!([3, 3, 3, 0]));
    until_nodes_have(&cli, "replicas", json!([9, 9, 9, 0]));
    for reason in [
        "a node is stopping",
        "it has caught up",
        "it is the preferred leader",
    ] {
        let logged = || {
            cluster
                .nodes
                .values()
                .any(|it| !it.lines_with(reason).is_empty())
        };
        // Node 2 may have been the controller that logged the first.
        assert!(logged() || reason.contains("stopping"), "{reason}");
    }
}

#[test]
fn a_drained_node_takes_nothing_until_it_is_told_to() {
    let mut cluster = Cluster::plan(eager()).found();
    let cli = Cli(cluster.nodes[&1].kafka);
    let by_hand = cluster.create_on(&[3], &[]);
    cli.text("cluster drain 3");
    cluster.stop(3);
    cluster.start(&[3]);
    cli.text("topic create later -p 6");
    cli.run("topic create wide -r 3").fails(1, "not drained");
    assert_eq!(
        cluster.any().reassign(&by_hand, Some(&[3])),
        Err(Code::InvalidReplicaAssignment)
    );
    cli.text(&format!("topic delete {}", by_hand.name));
    until_nodes_have(&cli, "drained", json!([false, false, true]));
    until_nodes_have(&cli, "replicas", json!([6, 6, 0]));
    cli.text("cluster uncordon 3");
    until_nodes_have(&cli, "replicas", json!([4, 4, 4]));
}

#[test]
fn a_throttled_move_shows_its_progress_and_is_given_up_with_its_node() {
    let mut cluster = Cluster::plan(eager().set("replica.rebalance.node.timeout.ms", 6000)).found();
    let cli = Cli(cluster.nodes[&1].kafka);
    cli.text("cluster drain 3");
    cli.text("topic create big -r 1 -c max.message.bytes=2000");
    cli.pipe(numbers(0..50_000), "produce big").ok();
    let holder = cli.json("topic describe big")["partitions"][0]["leader"]
        .as_i64()
        .unwrap() as i32;
    let cli = Cli(cluster.nodes[&holder].kafka);
    cli.text("topic alter big -r 2 --throttle 4KiB --no-wait");
    wait_until("it tells the time left", || {
        let status = cli.json("cluster status --check");
        assert_eq!(status["moving"], 1);
        status["moving_left_bytes"].as_i64() > Some(100_000)
            && status["moving_time_ms"].as_i64() > Some(10_000)
    });
    cluster.kill(3 - holder);
    wait_until("the move is given up", || {
        cli.json("topic describe big")["partitions"][0]["replicas"] == json!([holder])
    });
    assert!(cli.text("consume big --exit") == numbers(0..50_000));
}
