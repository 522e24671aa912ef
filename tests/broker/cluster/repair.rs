//! Replicas that are lost, damaged or far behind.

use std::fs;

use crate::support::cluster::{Cluster, FOUNDERS};
use crate::support::{KIB, wait_until};

#[test]
fn a_wiped_node_refills_and_votes_only_as_a_new_member() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&FOUNDERS, &[("segment.bytes", "1048576")]);
    let sent = cluster.connect(1).fill(&topic, 0, 100, 50 * KIB);
    let directory =
        |cluster: &Cluster| Some(cluster.any().quorum()?.current_voters[0].replica_directory_id);
    let old_directory = directory(&cluster).unwrap();
    // Restarted, so that what they send comes from their disks.
    for node in [2, 3] {
        cluster.stop(node);
        cluster.start(&[node]);
    }
    cluster.until_in_sync(&topic, &FOUNDERS);
    cluster.wipe(1);
    cluster.start(&[1]);
    cluster.until_in_sync(&topic, &FOUNDERS);
    cluster.assert_replica(1, &topic, 0, &sent);
    wait_until("it votes", || {
        directory(&cluster).is_some_and(|it| it != old_directory)
    });
    cluster.until_quorum_is(&FOUNDERS, &[]);

    cluster.kill(2);
    cluster.until_in_sync(&topic, &[1, 3]);
    cluster.leader(&topic).assert_log(&topic, 0, &sent);
}

#[test]
fn a_follower_behind_the_leaders_start_begins_anew_there() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&FOUNDERS, &[("segment.bytes", "4096")]);
    let mut leader = cluster.connect(1);
    let mut sent = leader.fill(&topic, 0, 5, 1000);
    cluster.stop(3);
    sent.extend(leader.fill(&topic, 0, 25, 1000));
    assert_eq!(leader.delete_records(&topic, 0, 20), Ok(20));
    assert!(cluster.setup(2).segment_offsets(&topic, 0)[0] > 15);

    cluster.start(&[3]);
    cluster.until_in_sync(&topic, &FOUNDERS);
    cluster.assert_replica(3, &topic, 20, &sent[20..]);
    assert_eq!(cluster.setup(3).segment_offsets(&topic, 0)[0], 20);
    assert_eq!(
        cluster.nodes[&3].metric_total("ringmill_replica_resets_total"),
        1
    );
}

#[test]
fn a_corrupt_replica_gives_up_the_lead_and_is_copied_anew() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&FOUNDERS, &[("segment.bytes", "4096")]);
    let sent = cluster.connect(1).fill(&topic, 0, 20, 1000);
    cluster.stop(1);
    let segment = &cluster.setup(1).segments(&topic, 0)[1];
    let mut bytes = fs::read(segment).unwrap();
    bytes[500] ^= 1;
    fs::write(segment, &bytes).unwrap();
    cluster.start(&[1]);
    cluster.until_in_sync(&topic, &FOUNDERS);
    cluster.any().elect(&topic, false).unwrap();

    // Reading it is what finds the damage.
    cluster.assert_replica(1, &topic, 0, &sent);
    assert_ne!(cluster.until_in_sync(&topic, &FOUNDERS), 1);
    let shelf = cluster
        .setup(1)
        .data_dir
        .join(format!("damaged/{}-0", topic.name));
    assert_eq!(
        fs::read(shelf.join(segment.file_name().unwrap())).unwrap(),
        bytes
    );
}

#[test]
fn a_node_that_was_down_removes_what_was_deleted_or_moved_meanwhile() {
    let mut cluster = Cluster::of_three();
    let (deleted, moved) = (
        cluster.create_on(&FOUNDERS, &[]),
        cluster.create_on(&[1, 3], &[]),
    );
    let sent = cluster.connect(1).fill(&moved, 0, 5, 100);
    cluster.stop(3);
    cluster.any().delete_topic(&deleted).unwrap();
    cluster.any().reassign(&moved, Some(&[1, 2])).unwrap();
    cluster.until_in_sync(&moved, &[1, 2]);
    cluster.start(&[3]);
    for topic in [&deleted, &moved] {
        assert!(!cluster.setup(3).partition_dir(topic, 0).exists());
    }
    cluster.any().reassign(&moved, Some(&[3])).unwrap();
    assert_eq!(cluster.until_in_sync(&moved, &[3]), 3);
    cluster.kill(3);
    cluster.start(&[3]);
    cluster.leader(&moved).assert_log(&moved, 0, &sent);
}
