//! Administration through any node, and reading from followers.

use std::collections::BTreeSet;

use kafka_protocol::messages::ListPartitionReassignmentsRequest;

use crate::support::cluster::{Cluster, FOUNDERS, ids};
use crate::support::configs::{DELETE, SET};
use crate::support::request::{self, BROKER_RESOURCE, BY_NAME, text};
use crate::support::{Client, Code, KIB, LATEST, Setup, Stored, Topic, outcome, wait_until};

#[test]
fn every_node_takes_admin_requests_and_leaders_are_spread() {
    let cluster = Cluster::of_three();
    let mut producer_ids = BTreeSet::new();
    for node in FOUNDERS {
        let (mut client, name) = (cluster.connect(node), format!("by-{node}"));
        let mut create = request::create_topic(&name, 6, &[]);
        create.topics[0].replication_factor = -1;
        let created = client.call(&create).topics.remove(0);
        assert_eq!(
            outcome(created.error_code, created.replication_factor),
            Ok(3)
        );
        let partitions = client.describe(&name).unwrap().partitions;
        let leaders = Vec::from_iter(partitions.iter().map(|it| it.leader_id));
        assert_eq!(ids(&leaders), [1, 1, 2, 2, 3, 3]);
        let settings = client.settings(request::TOPIC_RESOURCE, &name).unwrap();
        assert_eq!(settings["min.insync.replicas"], "2");
        assert!(producer_ids.insert(client.new_producer_id()));
    }
    let controller = cluster.any().quorum().unwrap().leader_id;
    cluster.until_all("all name the controller", |client| {
        client.call(&request::metadata(&[])).controller_id == controller
    });
}

fn moves(client: &mut Client) -> Vec<(Vec<i32>, Vec<i32>)> {
    let listed = client.call(&ListPartitionReassignmentsRequest::default().with_topics(None));
    let partitions = listed.topics.iter().flat_map(|topic| &topic.partitions);
    (partitions.map(|it| (ids(&it.adding_replicas), ids(&it.removing_replicas)))).collect()
}

fn size_on(cluster: &Cluster, node: i32, topic: &Topic) -> usize {
    let dirs = cluster.connect(node).call(&request::log_dirs(topic, &[0]));
    (dirs.results[0].topics.first()).map_or(0, |it| it.partitions[0].partition_size as usize)
}

#[test]
fn a_throttled_move_waits_can_be_cancelled_and_ends_when_the_throttle_goes() {
    let cluster = Cluster::of_three();
    for (side, node) in [("leader", "1"), ("follower", "3")] {
        let replicas = format!("{side}.replication.throttled.replicas");
        let topic = cluster.create_on(&[1, 2], &[(&replicas, &format!("0:{node}"))]);
        let mut client = cluster.connect(node.parse().unwrap());
        let rate = format!("{side}.replication.throttled.rate");
        client.edit((BROKER_RESOURCE, node), &[(SET, &rate, "10240")]);
        let mut sent = cluster.connect(1).fill(&topic, 0, 400, 2 * KIB);

        client.reassign(&topic, Some(&[3, 2])).unwrap();
        wait_until("it copies", || size_on(&cluster, 3, &topic) > 4 * KIB);
        sent.extend(cluster.connect(1).fill(&topic, 0, 100, 2 * KIB));
        assert_eq!(moves(&mut client), [(vec![3], vec![1])]);
        assert_eq!(client.reassign(&topic, None), Ok(()));
        assert_eq!(
            client.reassign(&topic, None),
            Err(Code::NoReassignmentInProgress)
        );
        assert_eq!(ids(&client.partition(&topic).replica_nodes), [1, 2]);

        client.reassign(&topic, Some(&[3, 2])).unwrap();
        client.edit((BROKER_RESOURCE, node), &[(DELETE, &rate, "")]);
        assert_eq!(cluster.until_in_sync(&topic, &[2, 3]), 3);
        assert_eq!(moves(&mut client), []);
        cluster.leader(&topic).assert_log(&topic, 0, &sent);
        assert!(!cluster.setup(1).partition_dir(&topic, 0).exists());
    }
}

#[test]
fn leadership_returns_to_the_preferred_replica() {
    let base = Setup::new(1).set("leader.imbalance.check.interval.seconds", 1);
    let mut cluster = Cluster::plan(base).found();
    let topic = cluster.create_on(&[3, 1, 2], &[]);
    cluster.stop(3);
    assert_eq!(cluster.until_in_sync(&topic, &[1, 2]), 1);
    cluster.start(&[3]);
    cluster.until_all("node 3 leads", |client| {
        client.partition(&topic).leader_id == 3
    });
}

#[test]
fn a_consumer_is_sent_to_the_follower_in_its_rack() {
    let cluster = Cluster::of_three();
    let topic = cluster.create_on(&FOUNDERS, &[]);
    let (mut leader, mut follower) = (cluster.connect(1), cluster.connect(3));
    leader.fill(&topic, 0, 2, 100);
    let from = |rack, offset| request::long_poll(&topic, [(0, offset)]).with_rack_id(text(rack));
    for (rack, referral, batches) in [("rack3", 3, 0), ("rack1", -1, 2), ("elsewhere", -1, 2)] {
        let reply = &leader.fetch_with(&from(rack, 0))[0];
        assert_eq!(reply.preferred_read_replica, referral);
        assert_eq!(Stored::in_reply(reply).unwrap().len(), batches);
    }
    follower.send(&from("rack3", 2));
    let sent = leader.fill(&topic, 0, 1, 100);
    assert!(Stored::in_reply(&follower.receive_fetched()[0]).unwrap()[0].is(&sent[0]));

    // Only the leader says where the log ends, or serves a client from before KIP-392.
    assert_eq!(
        follower.fetch(&topic, 0, 50).err(),
        Some(Code::NotLeaderOrFollower)
    );
    assert_eq!(
        follower.offset_at(&topic, 0, LATEST),
        Err(Code::NotLeaderOrFollower)
    );
    let old = follower.call_at(BY_NAME - 2, &request::fetch(&topic, [(0, 0)]));
    let code = old.responses[0].partitions[0].error_code;
    assert_eq!(outcome(code, ()), Err(Code::NotLeaderOrFollower));
}

#[test]
fn the_partition_limit_grows_with_the_nodes() {
    let mut cluster = Cluster::plan(Setup::new(1).set("memory", "96MiB")).found();
    let refusal = |cluster: &Cluster, partitions, replicas| {
        let mut create = request::create_topic("t", partitions, &[]).with_validate_only(true);
        create.topics[0].replication_factor = replicas;
        let reply = cluster.any().call(&create).topics.remove(0);
        (reply.error_code != 0).then(|| reply.error_message.unwrap().to_string())
    };
    for (fitting, replicas) in [(6144, 3), (3 * 6144, 1)] {
        assert_eq!(refusal(&cluster, fitting, replicas), None);
        let message = refusal(&cluster, fitting + 1, replicas).unwrap();
        assert!(
            message.contains("6144 replicas, which its --memory sets"),
            "{message}"
        );
    }
    // A larger node takes what the others have no room for.
    let larger = cluster.setup(4).set("memory", "192MiB").start();
    cluster.nodes.insert(4, larger);
    cluster.until_all_see(&[1, 2, 3, 4]);
    assert_eq!(refusal(&cluster, 5 * 6144, 1), None);
    assert!(refusal(&cluster, 5 * 6144 + 1, 1).is_some());

    cluster.create_on(&[4], &[]);
    let (_, metrics) = cluster.nodes[&4].http_get("/metrics");
    for series in [
        "used{limit=\"replicas\"} 1\n",
        "max{limit=\"replicas\"} 12288\n",
    ] {
        assert!(
            metrics.contains(&format!("ringmill_limit_{series}")),
            "{metrics}"
        );
    }
}

#[test]
fn topic_changes_keep_to_their_timeout_and_still_take_effect() {
    let cluster = Cluster::plan(Setup::new(1).set("node.timeout.ms", 8000)).found();
    let old = cluster.create_on(&FOUNDERS, &[]);
    let controller = cluster.any().quorum().unwrap().leader_id.0;
    let others = || (cluster.nodes.iter()).filter(|it| *it.0 != controller);
    let mut client = cluster.connect(controller);
    others().for_each(|(_, node)| node.freeze());
    let create = request::create_topic("new", 1, &[]).with_timeout_ms(1);
    let created = client.call(&create).topics.remove(0);
    let delete = request::delete_topic(&old.name, 6).with_timeout_ms(1);
    let deleted = client.call_at(6, &delete).responses.remove(0);
    others().for_each(|(_, node)| node.thaw());
    for message in [created.error_message, deleted.error_message] {
        assert!(message.unwrap().contains("request's timeout has passed"));
    }
    wait_until("both take effect", || {
        client.describe("new").is_ok() && client.describe(&old.name).is_err()
    });
}
