//! One disk that is short, old, absent or full costs the cluster nothing.

use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::support::backup::{copy, remove};
use crate::support::cluster::{Cluster, FOUNDERS, ids, own_subnet};
use crate::support::{Client, KIB, MIB, Process, Setup, Topic, request, wait_until};

/// Led by node 1.
fn cluster_with_records() -> (Cluster, Topic, Vec<Bytes>) {
    let cluster = Cluster::plan(Setup::new(1).set("node.timeout.ms", 1000)).found();
    let topic = cluster.create_on(&FOUNDERS, &[]);
    let sent = cluster.connect(1).fill(&topic, 0, 5, 100);
    (cluster, topic, sent)
}

#[track_caller]
fn assert_everywhere(cluster: &Cluster, topic: &Topic, sent: &[Bytes]) {
    cluster.until_in_sync(topic, &FOUNDERS);
    (FOUNDERS.iter()).for_each(|node| cluster.assert_replica(*node, topic, 0, sent));
}

fn kill_all(cluster: &mut Cluster) {
    cluster.nodes.values().for_each(|node| node.freeze());
    cluster.nodes.clear();
}

fn is_led(client: &mut Client, topic: &Topic) -> bool {
    client.partition(topic).leader_id.0 >= 0
}

#[test]
fn a_flipped_byte_in_the_leaders_last_write_costs_nothing_even_with_a_node_down() {
    // By the journal, and straight to the segment.
    for len in [1000, 200 * KIB] {
        let (mut cluster, topic, mut sent) = cluster_with_records();
        sent.extend(cluster.connect(1).fill(&topic, 0, 1, len));
        kill_all(&mut cluster);
        let (setup, last) = (cluster.setup(1), &sent[5][500..532]);
        let journals = (0..2).map(|shard| setup.data_dir.join(format!("journal/{shard}.journal")));
        let flip = |path: &_| {
            let mut bytes = fs::read(path).unwrap();
            let at = memchr::memmem::find(&bytes, last)?;
            bytes[at] ^= 1;
            fs::write(path, bytes).ok()
        };
        let files = journals.chain(setup.segments(&topic, 0));
        assert!(files.filter_map(|path| flip(&path)).count() > 0);

        cluster.start(&[1, 2]);
        cluster.leader(&topic).assert_log(&topic, 0, &sent);
        cluster.start(&[3]);
        assert_everywhere(&cluster, &topic, &sent);
    }
}

#[test]
fn an_old_copy_from_a_stop_becomes_a_new_member_and_is_refilled() {
    let (mut cluster, topic, mut sent) = cluster_with_records();
    let directory = |it: &Cluster| Some(it.any().quorum()?.current_voters[0].replica_directory_id);
    let old_directory = directory(&cluster).unwrap();
    cluster.stop(1);
    let backup = cluster.setup(1).back_up();
    cluster.start(&[1]);
    cluster.until_in_sync(&topic, &FOUNDERS);
    sent.extend(cluster.leader(&topic).fill(&topic, 0, 5, 100));
    [3, 2, 1]
        .into_iter()
        .for_each(|node| _ = cluster.stop(node));

    cluster.setup(1).restore(&backup, "");
    cluster.start(&FOUNDERS);
    cluster.nodes[&1].wait_for_line("an old copy of the directory");
    assert_everywhere(&cluster, &topic, &sent);
    wait_until("it votes as a new member", || {
        directory(&cluster).is_some_and(|it| it != old_directory)
    });
}

#[test]
fn an_old_copy_from_the_same_run_is_outvoted() {
    for others_run_on in [true, false] {
        let (mut cluster, topic, mut sent) = cluster_with_records();
        cluster.nodes[&1].freeze();
        let backup = cluster.setup(1).back_up();
        cluster.nodes[&1].thaw();
        let later = cluster.create_on(&FOUNDERS, &[]);
        sent.extend(cluster.leader(&topic).fill(&topic, 0, 5, 100));
        let sent_later = cluster.leader(&later).fill(&later, 0, 5, 100);
        match others_run_on {
            true => cluster.kill(1),
            false => kill_all(&mut cluster),
        }
        cluster.setup(1).restore(&backup, "");
        cluster.start(if others_run_on { &[1] } else { &FOUNDERS });
        assert_everywhere(&cluster, &topic, &sent);
        assert_everywhere(&cluster, &later, &sent_later);
    }
}

/// All are stopped. Node 3 never saw the run of node 1 that the backup lacks.
fn cluster_with_a_backup_that_only_node_2_knows_to_be_old() -> (Cluster, Topic, Vec<Bytes>, PathBuf)
{
    let (mut cluster, topic, mut sent) = cluster_with_records();
    cluster.stop(3);
    cluster.stop(1);
    let backup = cluster.setup(1).back_up();
    cluster.start(&[1]);
    cluster.until_in_sync(&topic, &[1, 2]);
    sent.extend(cluster.leader(&topic).fill(&topic, 0, 5, 100));
    [2, 1].into_iter().for_each(|node| _ = cluster.stop(node));
    (cluster, topic, sent, backup)
}

#[test]
fn a_copy_waits_for_the_voter_that_may_know_better() {
    assert_a_copy_waits(|setup, backup| setup.restore(backup, ""));
}

#[test]
fn so_does_a_copy_that_was_written_over_the_old_files() {
    assert_a_copy_waits(Setup::overwrite);
}

fn assert_a_copy_waits(restore: fn(&Setup, &Path)) {
    let (mut cluster, topic, sent, backup) =
        cluster_with_a_backup_that_only_node_2_knows_to_be_old();
    restore(&cluster.setup(1), &backup);
    let waiting = [1, 3].map(|node| Process::spawn(cluster.setup(node).command()));
    wait_until("the copy waits, and so the other has no quorum", || {
        !waiting[0].lines_with("this directory is a copy").is_empty()
            && !waiting[1].lines_with("waiting for a quorum").is_empty()
    });
    drop(waiting);
    cluster.start(&FOUNDERS);
    assert_everywhere(&cluster, &topic, &sent);
}

#[test]
fn a_copy_from_before_the_cluster_grew_does_not_overrule_the_others() {
    let mut cluster = Cluster::plan(Setup::new(1).set("node.timeout.ms", 1000));
    cluster.setup_alone(1, 1).start().stop();
    let backup = cluster.setup(1).back_up();
    cluster.start(&FOUNDERS);
    cluster.until_quorum_is(&FOUNDERS, &[]);
    let topic = cluster.create_on(&FOUNDERS, &[]);
    let sent = cluster.leader(&topic).fill(&topic, 0, 5, 100);
    kill_all(&mut cluster);

    // Nothing shows that a volume was rolled back, so it serves until the others are there.
    cluster.setup(1).roll_back(&backup);
    cluster.start(&[1]);
    cluster.start(&[2, 3]);
    cluster.nodes[&1].wait_for_line("is an old copy");
    cluster.nodes.remove(&1);
    cluster.setup(1).assert_refuses("is an old copy");
    cluster.setup(1).restore(&backup, "");
    cluster.setup(1).assert_refuses("is an old copy");
    remove(&cluster.setup(1).data_dir);
    cluster.start(&[1]);
    assert_everywhere(&cluster, &topic, &sent);
}

#[test]
fn a_directory_that_has_run_in_a_copy_of_the_cluster_is_refused() {
    let (mut cluster, topic, sent) = cluster_with_records();
    kill_all(&mut cluster);
    let backups = FOUNDERS.map(|node| cluster.setup(node).back_up());
    let originals = FOUNDERS.map(|node| cluster.setup(node).data_dir.with_extension("own"));
    for (node, (backup, original)) in FOUNDERS.iter().zip(backups.iter().zip(&originals)) {
        fs::rename(cluster.setup(*node).data_dir, original).unwrap();
        fs::rename(backup, cluster.setup(*node).data_dir).unwrap();
    }
    cluster.start(&FOUNDERS);
    cluster.until_in_sync(&topic, &FOUNDERS);
    kill_all(&mut cluster);
    let foreign = cluster.setup(3).back_up();
    cluster.setup(3).restore(&foreign, "");
    for (node, original) in [1, 2].into_iter().zip(originals) {
        remove(&cluster.setup(node).data_dir);
        fs::rename(original, cluster.setup(node).data_dir).unwrap();
    }

    let mut foreign = Process::spawn(cluster.setup(3).command());
    cluster.start(&[1, 2]);
    assert!(
        foreign
            .exit()
            .1
            .contains("has run in a copy of the cluster")
    );
    cluster.leader(&topic).assert_log(&topic, 0, &sent);
}

#[test]
fn a_follower_keeps_committed_records_that_its_leader_lacks_and_then_leads() {
    let (mut cluster, topic, sent, backup) =
        cluster_with_a_backup_that_only_node_2_knows_to_be_old();
    cluster.setup(1).roll_back(&backup);
    cluster.start(&[1, 3]);
    cluster.leader(&topic).assert_log(&topic, 0, &sent[..5]);
    cluster.start(&[2]);
    cluster.nodes[&2].wait_for_line("the leader lacks committed records");
    assert_everywhere(&cluster, &topic, &sent);
}

#[test]
fn what_an_unclean_election_gives_up_is_kept_and_logged() {
    let mut cluster = Cluster::plan(Setup::new(1).set("node.timeout.ms", 1000)).found();
    let topic = cluster.create_on(&[1, 2], &[("min.insync.replicas", "1")]);
    let sent = cluster.connect(1).fill(&topic, 0, 5, 100);
    cluster.stop(2);
    let given_up = cluster.connect(1).fill(&topic, 0, 3, 100);
    cluster.stop(1);
    cluster.start(&[2]);
    wait_until("node 2 is elected", || {
        cluster.any().elect(&topic, true).is_ok()
    });
    cluster.start(&[1]);
    cluster.until_in_sync(&topic, &[1, 2]);
    cluster.assert_replica(1, &topic, 0, &sent);
    cluster.nodes[&1].wait_for_line("giving up committed records");
    let kept = cluster
        .setup(1)
        .files(&topic, 0, |it| it.contains(".truncated-"));
    let (kept, len) = (fs::read(&kept[0]).unwrap(), given_up[0].len());
    // The broker fills in what lies before the checksum.
    assert!(
        kept.chunks(len)
            .map(|it| &it[16..])
            .eq(given_up.iter().map(|it| &it[16..]))
    );
}

#[test]
fn a_copy_of_the_cluster_at_other_addresses_never_touches_the_original() {
    let (mut cluster, topic, mut sent) = cluster_with_records();
    kill_all(&mut cluster);
    let mut twin = Cluster::plan(cluster.base.clone());
    twin.subnet = own_subnet();
    let twin_setup = |node: i32| {
        let mut setup = twin.setup(node);
        setup.data_dir.set_extension("copy");
        setup
    };
    (FOUNDERS.iter()).for_each(|it| copy(&cluster.setup(*it).data_dir, &twin_setup(*it).data_dir));
    cluster.start(&FOUNDERS);
    sent.extend(cluster.leader(&topic).fill(&topic, 0, 5, 100));
    twin_setup(1).assert_refuses("is a copy");

    // With its original down, a copy starts, and calls the other originals.
    cluster.kill(1);
    let copy = Process::spawn(twin_setup(1).command());
    wait_until("it finds no quorum", || {
        !copy.lines_with("waiting for a quorum").is_empty()
    });
    cluster.start(&[1]);
    assert_everywhere(&cluster, &topic, &sent);
    assert!(copy.lines_with("old copy").is_empty());
}

#[test]
fn a_sole_replica_without_its_volume_does_not_lead_and_is_whole_when_that_returns() {
    let (mut cluster, ..) = cluster_with_records();
    let topic = cluster.create_on(&[1], &[]);
    let sent = cluster.connect(1).fill(&topic, 0, 5, 100);
    let setup = cluster.setup(1);
    cluster.stop(1);
    let volume = setup.back_up();
    remove(&setup.data_dir);
    cluster.start(&[1]);
    assert!(!is_led(&mut cluster.connect(1), &topic));
    cluster.stop(1);
    setup.restore(&volume, "");
    cluster.start(&[1]);
    cluster.leader(&topic).assert_log(&topic, 0, &sent);

    cluster.wipe(1);
    cluster.start(&[1]);
    assert!(!is_led(&mut cluster.connect(1), &topic));
    cluster.any().elect(&topic, true).unwrap();
    assert_eq!(cluster.leader(&topic).end_offset(&topic, 0), 0);
}

#[test]
fn a_sole_replica_does_not_lead_on_a_copy_from_the_same_run() {
    let (mut cluster, ..) = cluster_with_records();
    let topic = cluster.create_on(&[1], &[]);
    let mut sent = cluster.connect(1).fill(&topic, 0, 5, 100);
    let setup = cluster.setup(1);
    cluster.nodes[&1].freeze();
    let backup = setup.back_up();
    cluster.nodes[&1].thaw();
    sent.extend(cluster.leader(&topic).fill(&topic, 0, 5, 100));
    cluster.kill(1);
    let own = setup.data_dir.with_extension("own");
    fs::rename(&setup.data_dir, &own).unwrap();
    fs::rename(backup, &setup.data_dir).unwrap();
    cluster.start(&[1]);
    assert!(!is_led(&mut cluster.connect(1), &topic));

    cluster.stop(1);
    remove(&setup.data_dir);
    fs::rename(own, &setup.data_dir).unwrap();
    cluster.start(&[1]);
    cluster.leader(&topic).assert_log(&topic, 0, &sent);
}

#[test]
fn a_node_with_an_old_metadata_file_fetches_it_anew_and_keeps_its_logs() {
    let (mut cluster, ..) = cluster_with_records();
    cluster.stop(1);
    let backup = cluster.setup(1).back_up();
    cluster.start(&[1]);
    let topic = cluster.create_on(&[1], &[]);
    let sent = cluster.connect(1).fill(&topic, 0, 5, 100);
    cluster.stop(1);
    cluster.setup(1).restore(&backup, "metadata");
    cluster.start(&[1]);
    cluster.leader(&topic).assert_log(&topic, 0, &sent);
}

#[test]
fn a_full_node_hands_its_partitions_over_and_gets_no_new_ones() {
    let (mut cluster, topic, mut sent) = cluster_with_records();
    let setup = cluster.setup(1);
    let blocks = statvfs(&setup.data_dir).unwrap();
    // Far more than other tests free meanwhile.
    let reserve = (blocks.f_bavail * blocks.f_frsize).saturating_sub(1024 * MIB as u64);
    cluster.stop(1);
    (cluster.nodes).insert(1, setup.clone().set("disk.reserve.bytes", reserve).start());
    cluster.until_in_sync(&topic, &FOUNDERS);
    // Unless other tests have filled it already.
    let _ = cluster.any().elect(&topic, false);
    let filler = fs::File::create(setup.parent_dir().join("filler")).unwrap();
    fallocate(&filler, FallocateFlags::empty(), 0, 2048 * MIB as u64).unwrap();

    cluster.until_all("another node leads", |it| {
        it.partition(&topic).leader_id.0 > 1
    });
    sent.extend(cluster.leader(&topic).fill(&topic, 0, 5, 100));
    cluster.leader(&topic).assert_log(&topic, 0, &sent);
    let mut create = request::create_topic("later", 6, &[]);
    create.topics[0].replication_factor = 2;
    assert_eq!(cluster.connect(1).call(&create).topics[0].error_code, 0);
    for partition in cluster.connect(1).describe("later").unwrap().partitions {
        assert_eq!(ids(&partition.replica_nodes), [2, 3]);
    }
    drop(filler);
}
