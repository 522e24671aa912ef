//! Founding, growing and shrinking a cluster, and nodes that do not belong in it.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{
    AddRaftVoterRequest, FindCoordinatorRequest, RemoveRaftVoterRequest, UnregisterBrokerRequest,
};
use rustix::process::Signal;

use crate::support::cluster::{Cluster, FOUNDERS, ids, own_subnet};
use crate::support::group::commit;
use crate::support::{Client, Code, Process, Setup, frame, outcome, request, wait_until};

#[test]
fn a_single_node_grows_into_a_cluster_with_its_data() {
    let mut cluster = Cluster::plan(Setup::new(1));
    let alone = cluster.setup_alone(2, 2).start();
    let mut client = alone.connect();
    let (topic, group) = (client.create_topic(1, &[]), client.new_group());
    let sent = client.fill(&topic, 0, 20, 1000);
    client.commit(&commit(&group, &topic, 0, 7)).unwrap();
    let cluster_id = client.call(&request::metadata(&[])).cluster_id;
    alone.stop();

    cluster.start(&[2]);
    cluster.start(&[1]);
    cluster.until_quorum_is(&[2], &[1]);
    cluster.start(&[3]);
    cluster.until_quorum_is(&FOUNDERS, &[]);
    cluster.any().reassign(&topic, Some(&[2, 1, 3])).unwrap();
    cluster.until_in_sync(&topic, &FOUNDERS);
    cluster.until_all("groups have three replicas", |client| {
        let offsets = client.describe("__consumer_offsets").unwrap();
        offsets
            .partitions
            .iter()
            .all(|it| ids(&it.isr_nodes) == FOUNDERS)
    });
    cluster.kill(2);
    cluster.leader(&topic).assert_log(&topic, 0, &sent);
    assert_eq!(
        cluster.any().call(&request::metadata(&[])).cluster_id,
        cluster_id
    );
    wait_until("the group has its offset", || {
        let mut found = cluster
            .nodes
            .values()
            .filter_map(|it| it.connect().try_offsets(&group).ok());
        found
            .next()
            .is_some_and(|offsets| offsets[&(topic.name.clone(), 0)] == 7)
    });
    cluster
        .setup_alone(2, 2)
        .assert_refuses("Start with --cluster-listen and --seeds");
}

#[test]
fn a_node_joins_later_takes_a_vote_and_replaces_a_founder() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&FOUNDERS, &[]);
    let sent = cluster.connect(1).fill(&topic, 0, 10, 1000);
    cluster.start(&[4]);
    cluster.until_quorum_is(&FOUNDERS, &[4]);

    let mut client = cluster.connect(4);
    let quorum = client.quorum().unwrap();
    let add = (AddRaftVoterRequest::default()
        .with_voter_id(4)
        .with_cluster_id(None))
    .with_voter_directory_id(quorum.observers[0].replica_directory_id);
    assert_eq!(client.call(&add).error_code, 0);
    assert_eq!(
        outcome(client.call(&add).error_code, ()),
        Err(Code::DuplicateVoter)
    );
    cluster.until_quorum_is(&[1, 2, 3, 4], &[]);
    let remove = (RemoveRaftVoterRequest::default()
        .with_voter_id(2)
        .with_cluster_id(None))
    .with_voter_directory_id(quorum.current_voters[1].replica_directory_id);
    assert_eq!(client.call(&remove).error_code, 0);
    cluster.until_quorum_is(&[1, 3, 4], &[2]);

    let unregister = UnregisterBrokerRequest::default().with_broker_id(1.into());
    let refusal = client.call(&unregister).error_message.unwrap();
    assert!(refusal.contains("Reassign them first"), "{refusal}");
    client.reassign(&topic, Some(&[4, 2, 3])).unwrap();
    cluster.until_in_sync(&topic, &[2, 3, 4]);
    assert_eq!(client.call(&unregister).error_code, 0);
    let (status, log) = cluster.nodes.remove(&1).unwrap().exit();
    assert!(
        status.code() == Some(1) && log.contains("removed from the cluster"),
        "{log}"
    );
    assert_eq!(client.call(&unregister).error_code, 0, "a retry succeeds");
    cluster.setup(1).assert_refuses("node 1 was removed");
    cluster.until_quorum_is(&[3, 4], &[2]);
    cluster.until_all_see(&[2, 3, 4]);
    cluster.leader(&topic).assert_log(&topic, 0, &sent);
}

#[test]
fn strangers_and_twins_are_turned_away() {
    let cluster = Cluster::of_three();
    let topic = cluster.create_on(&FOUNDERS, &[]);
    cluster.setup_alone(4, 4).start().stop();
    cluster.setup(4).assert_refuses("but the seeds to cluster");
    cluster
        .setup_at(2, 5)
        .assert_refuses("node 2 is already running");
    let copied = cluster
        .setup_at(2, 6)
        .set("cluster.advertise", cluster.cluster_address(2));
    copied.assert_refuses("node 2 is already running");

    let mut rng = fastrand::Rng::with_seed(1);
    for start in [&b""[..], b"RMpr", b"RMpr\0\x01\0\x01", b"RMpr\0\x09\0\x09"] {
        let noise = Vec::from_iter(start.iter().copied().chain((0..60).map(|_| rng.u8(..))));
        for bytes in [frame(&noise), noise] {
            TcpStream::connect(cluster.cluster_address(1))
                .unwrap()
                .write_all(&bytes)
                .unwrap();
        }
    }
    cluster.until_quorum_is(&FOUNDERS, &[]);
    let sent = cluster.leader(&topic).fill(&topic, 0, 3, 100);
    cluster.assert_replica(2, &topic, 0, &sent);
}

#[test]
fn a_cluster_is_founded_only_with_every_seed() {
    let mut cluster = Cluster::plan(Setup::new(1).set("node.timeout.ms", 1000));
    let mut early = [1, 2].map(|id| Process::spawn(cluster.setup(id).command()));
    let missing = format!("seed {}: nothing listens there", cluster.cluster_address(3));
    wait_until("it names the missing seed", || {
        !early[0].lines_with(&missing).is_empty()
    });
    cluster.setup_at(2, 3).assert_refuses("are both node 2");
    for process in &mut early {
        assert!(process.lines_with("ready").is_empty());
        process.signal(Signal::TERM);
        process.exit();
    }
    std::fs::remove_dir_all(cluster.setup(3).data_dir).unwrap();
    cluster.start(&FOUNDERS);
    cluster.until_quorum_is(&FOUNDERS, &[]);
}

#[test]
fn nodes_change_their_addresses_one_by_one_or_all_at_once() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&FOUNDERS, &[]);
    let mut sent = cluster.connect(1).fill(&topic, 0, 5, 100);
    let moved = cluster.any().quorum().unwrap().leader_id.0 % 3 + 1;
    cluster.stop(moved);
    let elsewhere = cluster
        .setup(moved)
        .set("cluster.listen", cluster.cluster_address(9));
    cluster.nodes.insert(moved, elsewhere.start());
    cluster.until_in_sync(&topic, &FOUNDERS);
    sent.extend(cluster.leader(&topic).fill(&topic, 0, 5, 100));

    FOUNDERS.iter().for_each(|node| cluster.kill(*node));
    cluster.subnet = own_subnet();
    cluster.start(&FOUNDERS);
    cluster.until_in_sync(&topic, &FOUNDERS);
    cluster.assert_replica(moved, &topic, 0, &sent);
}

#[test]
fn an_only_seed_founds_nothing_and_rejoins_when_it_has_lost_its_disk() {
    let mut cluster = Cluster::plan(Setup::new(1));
    cluster.found_with_one_seed();
    let mut cluster = cluster.found();
    cluster.until_quorum_is(&FOUNDERS, &[]);
    let topic = cluster.create_on(&FOUNDERS, &[]);
    let sent = cluster.connect(1).fill(&topic, 0, 5, 100);
    [2, 3].into_iter().for_each(|node| cluster.kill(node));
    cluster.wipe(1);

    let mut alone = Process::spawn(cluster.setup(1).command());
    wait_until("it says how to found a cluster", || {
        !alone.lines_with("start it once without --seeds").is_empty()
    });
    alone.signal(Signal::TERM);
    assert!(!alone.exit().1.contains("ready"));
    cluster.start(&FOUNDERS);
    cluster.assert_replica(1, &topic, 0, &sent);
}

#[test]
fn internal_topics_have_their_own_replication_factor_and_are_raised_to_it() {
    let settings = Setup::new(1).set("default.replication.factor", 1);
    let mut cluster = Cluster::plan(settings.set("offsets.topic.replication.factor", 2)).found();
    let find = FindCoordinatorRequest::default().with_coordinator_keys(vec!["key".into()]);
    for key_type in [0, 1] {
        cluster.any().call(&find.clone().with_key_type(key_type));
    }
    let until_it_has = |cluster: &Cluster, topic: &str, replicas: usize| {
        cluster.until_all("it has its replicas", |client| {
            let has_them = |it: &MetadataResponsePartition| it.isr_nodes.len() == replicas;
            (client.describe(topic)).is_ok_and(|it| it.partitions.iter().all(has_them))
        });
    };
    until_it_has(&cluster, "__consumer_offsets", 2);
    until_it_has(&cluster, "__transaction_state", 3);
    FOUNDERS.iter().for_each(|node| cluster.kill(*node));
    cluster.base = cluster.base.set("offsets.topic.replication.factor", 3);
    cluster.start(&FOUNDERS);
    until_it_has(&cluster, "__consumer_offsets", 3);
}

#[test]
fn one_command_runs_a_local_cluster() {
    let (setup, host) = (Setup::new(1), format!("{}.1", own_subnet()));
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmill"));
    command.args([
        "cluster",
        "local",
        "--host",
        &host,
        "--port",
        "19092",
        "--data-dir",
    ]);
    command.arg(&setup.data_dir);
    let mut process = Process::spawn(command);
    wait_until("it is ready", || {
        !process.lines_with("The cluster is ready").is_empty()
    });
    let mut client = Client::connect(format!("{host}:19094").parse().unwrap());
    client.call(&request::metadata_creating(&["first"]));
    assert_eq!(
        ids(&client.describe("first").unwrap().partitions[0].replica_nodes),
        FOUNDERS
    );
    process.signal(Signal::TERM);
    let (status, log) = process.exit();
    assert!(
        status.success() && log.matches("INFO stopped").count() == 3,
        "{log}"
    );
}
