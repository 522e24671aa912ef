//! Leaders and coordinators that die, stop or freeze.

use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, ProduceRequest};

use crate::support::cluster::{Cluster, FOUNDERS};
use crate::support::configs::SET;
use crate::support::group::{commit, text};
use crate::support::{Batch, Client, Code, Setup, batch, outcome, request, wait_until};

#[test]
fn a_killed_leader_is_replaced_and_retries_are_recognised() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&[2, 3, 1], &[]);
    let mut leader = cluster.connect(2);
    let producer = leader.new_producer_id();
    let mut sent =
        Vec::from_iter((0..8).map(|n| Batch::counted(1).producer(producer, 0, n).encode()));
    for (offset, batch) in (0..).zip(&sent[..7]) {
        assert_eq!(leader.produce(&topic, 0, batch), Ok(offset));
    }
    let misdirected = cluster
        .connect(1)
        .call(&request::produce(&topic, [(0, sent[7].clone())]));
    let refusal = &misdirected.responses[0].partition_responses[0];
    assert_eq!(
        outcome(refusal.error_code, ()),
        Err(Code::NotLeaderOrFollower)
    );
    assert_eq!(refusal.current_leader.leader_id, 2);
    assert_eq!(misdirected.node_endpoints[0].node_id, 2);

    cluster.kill(2);
    assert_eq!(cluster.until_in_sync(&topic, &[1, 3]), 3);
    let mut leader = cluster.leader(&topic);
    // A stranger's first batch may have been lost with the old leader.
    let stranger = Batch::counted(1).producer(producer + 1, 0, 1).encode();
    assert_eq!(
        leader.produce(&topic, 0, &stranger),
        Err(Code::NotEnoughReplicas)
    );
    for (offset, batch) in (2..).zip(&sent[2..]) {
        assert_eq!(leader.produce(&topic, 0, batch), Ok(offset));
    }
    assert_eq!(leader.epoch_end(&topic, 0), Ok((0, 7)));
    // It comes back, so it is the oldest that its producer has.
    assert_eq!(leader.produce(&topic, 0, &stranger), Ok(8));
    sent.push(stranger);

    cluster.start(&[2]);
    cluster.until_in_sync(&topic, &FOUNDERS);
    (FOUNDERS.iter()).for_each(|node| cluster.assert_replica(*node, &topic, 0, &sent));
    assert_eq!(cluster.any().elect(&topic, false), Ok(()));
    assert_eq!(cluster.any().partition(&topic).leader_id, 2);
    assert_eq!(
        cluster.any().elect(&topic, false),
        Err(Code::ElectionNotNeeded)
    );
}

#[test]
fn without_a_majority_acks_all_is_refused_and_the_old_leader_cuts_its_tail() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&FOUNDERS, &[]);
    let mut leader = cluster.connect(1);
    let mut sent = leader.fill(&topic, 0, 5, 100);
    cluster.kill(2);
    cluster.kill(3);
    let refused = leader.produce(&topic, 0, &batch::sized(50, 100));
    let refusals = [Code::NotEnoughReplicas, Code::NotEnoughReplicasAfterAppend];
    assert!(refusals.map(Err).contains(&refused), "{refused:?}");
    assert_eq!(
        leader.produce(&topic, 0, &batch::sized(51, 100)),
        Err(Code::NotEnoughReplicas)
    );
    leader.send(&request::produce(&topic, [(0, batch::sized(52, 100))]).with_acks(1));
    assert!(leader.receive_offset().unwrap() >= 5);
    leader.assert_log(&topic, 0, &sent);

    cluster.kill(1);
    cluster.start(&[2, 3]);
    cluster.until_in_sync(&topic, &[2, 3]);
    sent.extend(cluster.leader(&topic).fill(&topic, 0, 4, 300));
    cluster.start(&[1]);
    cluster.until_in_sync(&topic, &FOUNDERS);
    cluster.assert_replica(1, &topic, 0, &sent);
    cluster.nodes[&1].wait_for_line("cutting records that the leader does not have");
}

#[test]
fn all_three_killed_at_once_keep_every_record() {
    let mut cluster = Cluster::of_three();
    let topics =
        ["synced", "written"].map(|it| cluster.create_on(&FOUNDERS, &[("durability", it)]));
    let sent = topics
        .each_ref()
        .map(|topic| cluster.connect(1).fill(topic, 0, 200, 20_000));
    FOUNDERS.iter().for_each(|node| cluster.kill(*node));
    cluster.start(&FOUNDERS);
    for (topic, sent) in topics.iter().zip(&sent) {
        cluster.until_in_sync(topic, &FOUNDERS);
        (FOUNDERS.iter()).for_each(|node| cluster.assert_replica(*node, topic, 0, sent));
    }
}

#[test]
fn a_stopping_node_hands_over_before_it_exits() {
    // So long that only a handover can move a leader.
    let mut cluster = Cluster::plan(Setup::new(1).set("node.timeout.ms", 8000)).found();
    let topic = cluster.create_on(&FOUNDERS, &[]);
    let mut sent = Vec::new();
    for node in FOUNDERS {
        sent.extend(cluster.leader(&topic).fill(&topic, 0, 10, 1000));
        let log = cluster.stop(node);
        assert!(
            log.contains(&format!("node={node} state=Leaving")) && !log.contains("WARN"),
            "{log}"
        );
        sent.extend(cluster.leader(&topic).fill(&topic, 0, 10, 1000));
        cluster.start(&[node]);
    }
    cluster.leader(&topic).assert_log(&topic, 0, &sent);
}

#[test]
fn a_frozen_leader_is_replaced_and_acknowledges_nothing_when_it_thaws() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&FOUNDERS, &[]);
    let mut old = cluster.connect(1);
    let mut sent = old.fill(&topic, 0, 3, 100);
    let frozen = cluster.nodes.remove(&1).unwrap();
    frozen.freeze();
    old.send(&request::produce(&topic, [(0, batch::sized(99, 100))]));
    cluster.until_in_sync(&topic, &[2, 3]);
    sent.extend(cluster.leader(&topic).fill(&topic, 0, 3, 200));
    frozen.thaw();
    let late = old.receive::<ProduceRequest>().responses[0].partition_responses[0].error_code;
    assert_ne!(late, 0);
    cluster.nodes.insert(1, frozen);
    cluster.until_in_sync(&topic, &FOUNDERS);
    cluster.assert_replica(1, &topic, 0, &sent);
}

#[test]
fn a_replica_that_lacks_records_leads_only_if_the_topic_asks() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&[1, 2], &[("min.insync.replicas", "1")]);
    let mut kept = cluster.connect(1).fill(&topic, 0, 3, 100);
    cluster.stop(2);
    cluster.until_in_sync(&topic, &[1]);
    cluster.connect(1).fill(&topic, 0, 3, 100);
    cluster.kill(1);
    cluster.start(&[2]);
    assert_eq!(cluster.until_in_sync(&topic, &[]), -1);
    let described = cluster
        .any()
        .call(&request::topic_partitions(&[&topic.name]));
    assert_eq!(
        described.topics[0].partitions[0].eligible_leader_replicas,
        Some(vec![1.into()])
    );
    assert_eq!(
        cluster.any().elect(&topic, false),
        Err(Code::PreferredLeaderNotAvailable)
    );

    cluster.any().edit(
        topic.resource(),
        &[(SET, "unclean.leader.election.enable", "true")],
    );
    assert_eq!(cluster.until_in_sync(&topic, &[2]), 2);
    kept.extend(cluster.leader(&topic).fill(&topic, 0, 1, 500));
    cluster.start(&[1]);
    cluster.until_in_sync(&topic, &[1, 2]);
    cluster.assert_replica(1, &topic, 0, &kept);
}

fn coordinator(cluster: &Cluster, group: &GroupId) -> (i32, Client) {
    let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![group.0.clone()]);
    let mut node = -1;
    wait_until("a running node coordinates", || {
        node = cluster.any().call(&find).coordinators[0].node_id.0;
        cluster.nodes.contains_key(&node)
    });
    let mut client = cluster.connect(node);
    client.await_coordinator(group);
    (node, client)
}

#[test]
fn committed_offsets_follow_their_coordinator() {
    let mut cluster = Cluster::of_three();
    let (topic, group) = (cluster.create_on(&FOUNDERS, &[]), GroupId(text("readers")));
    let (first, mut client) = coordinator(&cluster, &group);
    assert_eq!(client.commit(&commit(&group, &topic, 0, 41)), Ok(()));
    let refused = cluster
        .connect(first % 3 + 1)
        .commit(&commit(&group, &topic, 0, 1));
    assert_eq!(refused, Err(Code::NotCoordinator));

    cluster.kill(first);
    let (second, mut client) = coordinator(&cluster, &group);
    assert_eq!(client.offsets(&group)[&(topic.name.clone(), 0)], 41);
    assert_eq!(client.commit(&commit(&group, &topic, 0, 42)), Ok(()));
    cluster.start(&[first]);
    cluster.stop(second);
    let (_, mut client) = coordinator(&cluster, &group);
    assert_eq!(client.offsets(&group)[&(topic.name.clone(), 0)], 42);
}
