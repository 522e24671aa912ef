//! Any node answers for any partition.

use serde_json::json;

use super::column;
use crate::support::cluster::{Cluster, FOUNDERS};
use crate::support::wait_until;

#[test]
fn a_node_without_a_replica_forwards_and_follows_a_new_leader() {
    let mut cluster = Cluster::of_three();
    let topic = cluster
        .create_on(&[2, 3], &[("min.insync.replicas", "1")])
        .name;
    let path = format!("/topics/{topic}");
    for (offset, node) in FOUNDERS.into_iter().enumerate() {
        let broker = &cluster.nodes[&node];
        assert_eq!(
            broker.post(&format!("{path}/produce"), json!({ "value": node }))["offset"],
            offset
        );
        let group = format!("group-{node}");
        cluster.nodes[&1].post(
            &format!("{path}/commit"),
            json!({ "group": group, "next_offset": 1 }),
        );
        assert_eq!(broker.get(&format!("{path}/groups/{group}"))["lag"], offset);
        let shards = &cluster.nodes[&1].get(&format!("/nodes/{node}"))["shards"];
        assert_eq!(
            shards[0]["replicas"].as_array().unwrap().len(),
            usize::from(node != 1)
        );
    }
    assert_eq!(
        cluster.nodes[&1].get("/groups")["groups"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    let lags = cluster
        .nodes
        .values()
        .map(|it| it.http_get("/metrics").1.matches("group_lag{").count());
    assert_eq!(lags.sum::<usize>(), 3);

    cluster.kill(2);
    let outsider = &cluster.nodes[&1];
    assert_eq!(
        outsider.text(format!("PRODUCE {topic} 0 null 4\n")),
        "OK 3\n"
    );
    assert_eq!(
        column(
            &outsider.get(&format!("{path}/consume"))["messages"],
            "value"
        ),
        json!([1, 2, 3, 4])
    );
    wait_until("the dead node is shown", || {
        column(&outsider.get("/nodes")["nodes"], "state") == json!(["active", "fenced", "active"])
    });
}
