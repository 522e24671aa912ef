//! Several broker processes that form a cluster. Each has a loopback address of its own, so its
//! ports stay the same through restarts and no other test can take them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU8, Ordering};
use std::{fs, thread};

use bytes::Bytes;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeQuorumRequest, ElectLeadersRequest,
    describe_quorum_response,
};

use super::request::{self, topic_name};
use super::{Broker, Client, Code, Setup, Stored, Topic, outcome, unique_name, wait_until};

/// Nodes 1 to 3 are the seeds.
pub const FOUNDERS: [i32; 3] = [1, 2, 3];

pub struct Cluster {
    pub nodes: BTreeMap<i32, Broker>,
    /// What all nodes share.
    pub base: Setup,
    pub subnet: String,
    pub seeds: Vec<i32>,
}

pub fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    let mut ids = Vec::from_iter(brokers.iter().map(|id| id.0));
    ids.sort_unstable();
    ids
}

/// The first three numbers of addresses that no other test uses.
pub fn own_subnet() -> String {
    static TAKEN: AtomicU8 = AtomicU8::new(0);
    let (process, test) = (
        1 + std::process::id() % 250,
        TAKEN.fetch_add(1, Ordering::Relaxed),
    );
    format!("127.{process}.{test}")
}

impl Cluster {
    /// With no node running yet.
    pub fn plan(base: Setup) -> Self {
        Self {
            nodes: BTreeMap::new(),
            base,
            subnet: own_subnet(),
            seeds: FOUNDERS.into(),
        }
    }

    pub fn of_three() -> Self {
        Self::plan(Setup::new(1)).found()
    }

    pub fn found(mut self) -> Self {
        self.start(&FOUNDERS);
        self.until_all_see(&FOUNDERS);
        self
    }

    /// Node 1 is that seed, and is left stopped.
    pub fn found_with_one_seed(&mut self) {
        self.seeds = vec![1];
        self.setup_alone(1, 1).start().stop();
    }

    pub fn cluster_address(&self, place: i32) -> String {
        format!("{}.{place}:19093", self.subnet)
    }

    /// Node `id` with the directory and addresses of `place`, and no part in any cluster.
    pub fn setup_alone(&self, id: i32, place: i32) -> Setup {
        let mut setup = self
            .base
            .clone()
            .set("node.id", id)
            .set("rack", format!("rack{id}"));
        setup.data_dir = setup.parent_dir().join(format!("node{place}"));
        setup.listen = format!("{}.{place}:19092", self.subnet);
        setup.shards = 1 + place as usize % 3;
        setup
    }

    pub fn setup_at(&self, id: i32, place: i32) -> Setup {
        let seeds = Vec::from_iter(self.seeds.iter().map(|id| self.cluster_address(*id))).join(",");
        let setup = self.setup_alone(id, place).set("seeds", seeds);
        setup.set("cluster.listen", self.cluster_address(place))
    }

    pub fn setup(&self, id: i32) -> Setup {
        self.setup_at(id, id)
    }

    /// Side by side, since none is ready without a quorum.
    pub fn start(&mut self, ids: &[i32]) {
        let start = |id: &i32| {
            let setup = self.setup(*id);
            (*id, thread::spawn(move || setup.start()))
        };
        for (id, starting) in Vec::from_iter(ids.iter().map(start)) {
            self.nodes.insert(id, starting.join().unwrap());
        }
    }

    pub fn kill(&mut self, id: i32) {
        self.nodes.remove(&id).unwrap().kill();
    }

    pub fn stop(&mut self, id: i32) -> String {
        self.nodes.remove(&id).unwrap().stop()
    }

    pub fn wipe(&mut self, id: i32) {
        self.kill(id);
        fs::remove_dir_all(self.setup(id).data_dir).unwrap();
    }

    pub fn connect(&self, id: i32) -> Client {
        self.nodes[&id].connect()
    }

    pub fn any(&self) -> Client {
        self.nodes.values().next().unwrap().connect()
    }

    /// Waits until every running node's answer satisfies `holds`.
    #[track_caller]
    pub fn until_all(&self, what: &str, mut holds: impl FnMut(&mut Client) -> bool) {
        let mut clients = Vec::from_iter(self.nodes.values().map(Broker::connect));
        wait_until(what, || clients.iter_mut().all(&mut holds));
    }

    #[track_caller]
    pub fn until_all_see(&self, live: &[i32]) {
        self.until_all("every node lists the live ones", |client| {
            let brokers = client.call(&request::metadata(&[])).brokers;
            brokers
                .iter()
                .map(|it| it.node_id.0)
                .eq(live.iter().copied())
        });
    }

    /// One partition, on these nodes.
    pub fn create_on(&self, replicas: &[i32], settings: &[(&str, &str)]) -> Topic {
        let mut created = None;
        // A request times out if the controller changes meanwhile, as it may after a node was frozen.
        wait_until("a topic is created", || {
            let name = unique_name();
            let mut create = request::create_topic(&name, -1, settings);
            let nodes = replicas.iter().copied().map(BrokerId).collect();
            create.topics[0].replication_factor = -1;
            create.topics[0].assignments =
                vec![CreatableReplicaAssignment::default().with_broker_ids(nodes)];
            let reply = self.any().call(&create).topics.remove(0);
            created = match outcome(reply.error_code, reply.topic_id) {
                Err(super::Code::RequestTimedOut) => None,
                id => Some(Topic {
                    name,
                    id: id.unwrap(),
                }),
            };
            created.is_some()
        });
        let topic = created.unwrap();
        self.until_in_sync(&topic, replicas);
        topic
    }

    /// Waits until every node says that exactly `expected` are in sync. Returns the leader.
    #[track_caller]
    pub fn until_in_sync(&self, topic: &Topic, expected: &[i32]) -> i32 {
        let mut expected = expected.to_vec();
        expected.sort_unstable();
        self.until_all(&format!("{expected:?} are in sync"), |client| {
            let described = client.describe(&topic.name);
            described.is_ok_and(|it| ids(&it.partitions[0].isr_nodes) == expected)
        });
        self.any().partition(topic).leader_id.0
    }

    /// The leader, once it answers for the end of its log.
    #[track_caller]
    pub fn leader(&self, topic: &Topic) -> Client {
        let mut found = None;
        wait_until("a leader serves", || {
            let mut clients = self.nodes.values().map(Broker::connect);
            found =
                clients.find_map(|mut it| it.offset_at(topic, 0, super::LATEST).ok().map(|_| it));
            found.is_some()
        });
        found.unwrap()
    }

    /// Waits until the replica on `node` serves these batches, the last of which ends its log.
    #[track_caller]
    pub fn assert_replica(&self, node: i32, topic: &Topic, from: i64, sent: &[Bytes]) {
        let (mut client, mut log) = (self.connect(node), Vec::<Stored>::new());
        wait_until("the replica has every batch", || {
            let offset = log.last().map_or(from, Stored::next_offset);
            log.extend(client.fetch(topic, 0, offset).unwrap_or_default());
            log.len() >= sent.len()
        });
        let is_same = log.len() == sent.len() && log.iter().zip(sent).all(|(it, sent)| it.is(sent));
        assert!(is_same, "node {node} has {log:?}");
    }

    /// The voters and the observers.
    #[track_caller]
    pub fn until_quorum_is(&self, voters: &[i32], observers: &[i32]) {
        let mut client = self.any();
        wait_until(
            &format!("the quorum is {voters:?} and {observers:?}"),
            || {
                client.quorum().is_some_and(|quorum| {
                    let nodes = |members: &[describe_quorum_response::ReplicaState]| {
                        Vec::from_iter(members.iter().map(|it| it.replica_id.0))
                    };
                    nodes(&quorum.current_voters) == voters && nodes(&quorum.observers) == observers
                })
            },
        );
    }
}

pub fn describe_quorum() -> DescribeQuorumRequest {
    let topic = (TopicData::default().with_topic_name(topic_name("__cluster_metadata")))
        .with_partitions(vec![PartitionData::default()]);
    DescribeQuorumRequest::default().with_topics(vec![topic])
}

/// Of partition 0. `None` cancels.
pub fn reassign(topic: &Topic, replicas: Option<&[i32]>) -> AlterPartitionReassignmentsRequest {
    let replicas = replicas.map(|nodes| nodes.iter().copied().map(BrokerId).collect());
    let topic =
        (ReassignableTopic::default().with_name(topic_name(&topic.name))).with_partitions(vec![
            ReassignablePartition::default().with_replicas(replicas),
        ]);
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

/// Of partition 0.
pub fn elect(topic: &Topic, unclean: bool) -> ElectLeadersRequest {
    let asked =
        (TopicPartitions::default().with_topic(topic_name(&topic.name))).with_partitions(vec![0]);
    (ElectLeadersRequest::default().with_election_type(unclean.into()))
        .with_topic_partitions(Some(vec![asked]))
}

impl Client {
    pub fn partition(&mut self, topic: &Topic) -> MetadataResponsePartition {
        self.describe(&topic.name).unwrap().partitions.remove(0)
    }

    pub fn quorum(&mut self) -> Option<describe_quorum_response::PartitionData> {
        Some(
            self.call(&describe_quorum())
                .topics
                .pop()?
                .partitions
                .remove(0),
        )
    }

    pub fn reassign(&mut self, topic: &Topic, replicas: Option<&[i32]>) -> Result<(), Code> {
        let response = self.call(&reassign(topic, replicas));
        outcome(response.responses[0].partitions[0].error_code, ())
    }

    pub fn elect(&mut self, topic: &Topic, unclean: bool) -> Result<(), Code> {
        let response = self.call(&elect(topic, unclean));
        outcome(
            response.replica_election_results[0].partition_result[0].error_code,
            (),
        )
    }
}
