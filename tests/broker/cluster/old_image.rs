//! A node that is elected while it is still taking up older metadata.

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::{BrokerId, CreateTopicsRequest, FindCoordinatorRequest, GroupId};

use crate::support::cluster::{Cluster, FOUNDERS};
use crate::support::group::commit;
use crate::support::{Setup, request, wait_until};

fn create_on(name: &str, assignment: &[&[i32]]) -> CreateTopicsRequest {
    let assign = |(index, nodes): (i32, &&[i32])| {
        (CreatableReplicaAssignment::default().with_partition_index(index))
            .with_broker_ids(nodes.iter().copied().map(BrokerId).collect())
    };
    let mut create = request::create_topic(name, -1, &[]);
    create.topics[0].replication_factor = -1;
    create.topics[0].assignments = (0..).zip(assignment).map(assign).collect();
    create
}

#[test]
fn the_next_coordinator_keeps_the_offsets_of_a_topic_that_it_has_yet_to_hear_of() {
    let mut cluster = Cluster::plan(Setup::new(1).set("offsets.topic.num.partitions", 1)).found();
    let (group, old) = (GroupId("group".into()), cluster.create_on(&FOUNDERS, &[]));
    let find = FindCoordinatorRequest::default();
    (cluster.any()).call(&find.with_coordinator_keys(vec![group.0.clone()]));
    let offsets = cluster.any().topic("__consumer_offsets");
    let replicas = cluster.any().partition(&offsets).replica_nodes;
    let [first, next, third] = [0, 1, 2].map(|at| replicas[at].0);
    let mut client = cluster.connect(first);
    client.await_coordinator(&group);
    client.commit(&commit(&group, &old, 0, 1)).unwrap();

    // Neither is answered before the busy node has it, or a second has passed.
    let mut waiting = Vec::new();
    for (name, assignment) in [
        ("big", vec![&[next][..]; 2000]),
        ("new", vec![&[third, next][..]; 50]),
    ] {
        waiting.push(cluster.connect(third));
        waiting
            .last_mut()
            .unwrap()
            .send(&create_on(name, &assignment));
        wait_until("the coordinator has it", || client.describe(name).is_ok());
    }
    let new = client.topic("new");
    client.commit(&commit(&group, &new, 0, 3)).unwrap();
    cluster.stop(first);

    let mut client = cluster.connect(next);
    client.await_coordinator(&group);
    assert_eq!(client.offsets(&group).get(&(new.name, 0)), Some(&3));
}
