//! Planning and watching partition reassignments, and electing leaders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::FutureExt;

use super::{Client, Error, Partition, Result, by_topic};
use crate::controller::{Goal, Usage, plan_goal};
use crate::metadata::record::Record;
use crate::metadata::{Broker, BrokerState, Image, Topic};
use crate::replica::PartitionRegistration;
use crate::wire::messages::*;
use crate::wire::{BrokerId, ErrorCode, Uuid};

/// Each partition's replicas, the preferred leader first.
pub(crate) type Placement = BTreeMap<Partition, Vec<i32>>;

pub(crate) type Moving = BTreeMap<Partition, OngoingPartitionReassignment>;

/// Completes "cannot ...".
fn goal_text(request: &PlanReassignmentsRequest) -> String {
    match request.goal {
        GOAL_DRAIN => format!("drain node {}", request.node_id),
        GOAL_UNCORDON => format!("uncordon node {}", request.node_id),
        GOAL_RESIZE => format!("change the replicas of topic {:?}", request.topic),
        _ => "rebalance".to_owned(),
    }
}

impl Client {
    pub(crate) fn placement(&mut self) -> Result<Placement> {
        let mut placement = Placement::new();
        for topic in self.topics()? {
            let replicas = topic.partitions.iter().map(|it| it.replica_nodes.clone());
            placement.extend(topic.all().into_iter().zip(replicas));
        }
        Ok(placement)
    }

    /// `None` if the controller cannot plan, as Kafka's cannot.
    pub(crate) fn plan(
        &mut self,
        request: &PlanReassignmentsRequest,
    ) -> Result<Option<Vec<PlannedMove>>> {
        self.retrying(|it| match it.call_controller(request) {
            Err(Error::Unsupported(_)) => Ok(None),
            Err(error) => Err(error),
            Ok(reply) if reply.error_code == ErrorCode::UNSUPPORTED_VERSION => Ok(None),
            Ok(reply) => Error::check(reply.error_code, reply.error_message, || goal_text(request))
                .map(|()| Some(reply.moves)),
        })
    }

    /// As much of the cluster's metadata as a client sees.
    fn image(&mut self) -> Result<Image> {
        let (nodes, topics, mut image) = (self.cluster()?.nodes, self.topics()?, Image::default());
        let holders = topics
            .iter()
            .flat_map(|it| &it.partitions)
            .flat_map(|it| &it.replica_nodes);
        for id in BTreeSet::from_iter(nodes.keys().chain(holders)) {
            let is_up = nodes.get(id).is_some_and(|it| it.is_up);
            image.apply(&Record::BrokerSet(Broker {
                id: BrokerId(*id),
                rack: nodes.get(id).and_then(|it| it.rack.clone()),
                state: if is_up {
                    BrokerState::Active
                } else {
                    BrokerState::Fenced
                },
                partitions_max: u32::MAX,
                ..Broker::default()
            }));
        }
        let registration = |it: &MetadataResponsePartition| PartitionRegistration {
            leader: BrokerId::from_wire(it.leader_id),
            ..PartitionRegistration::new(
                BrokerId::list_from_wire(&it.replica_nodes),
                BrokerId::list_from_wire(&it.isr_nodes),
            )
        };
        for (number, topic) in (0u128..).zip(topics) {
            if topic
                .partitions
                .iter()
                .all(|it| !it.replica_nodes.is_empty())
            {
                image.apply(&Record::TopicSet(Arc::new(Topic {
                    id: Uuid(number.to_be_bytes()),
                    partitions: topic.partitions.iter().map(registration).collect(),
                    name: topic.name,
                    overrides: Default::default(),
                })));
            }
        }
        Ok(image)
    }

    /// Runs the controller's planner here, by counts alone. No reassignment may be under way.
    pub(crate) fn plan_here(
        &mut self,
        request: &PlanReassignmentsRequest,
    ) -> Result<Vec<PlannedMove>> {
        let goal = Goal::of(request)
            .filter(|it| !matches!(it, Goal::Uncordon(_)) && request.throttle == 0);
        let goal = goal.ok_or(Error::Unsupported("PlanReassignments"))?;
        let planned =
            plan_goal((&self.image()?, &Usage::default()), &goal, async || {}).now_or_never();
        let planned = planned
            .expect("it never pauses")
            .map_err(|it| Error::refused(it.code, Some(it.message), goal_text(request)))?;
        let moves = Vec::from_iter(planned.into_iter().map(PlannedMove::from));
        if !request.validate_only && !moves.is_empty() {
            self.reassign(
                &moves
                    .iter()
                    .map(|it| (Partition::new(&it.topic, it.partition_index), it.to.clone()))
                    .collect(),
            )?;
        }
        Ok(moves)
    }

    fn reassign(&mut self, targets: &Placement) -> Result<()> {
        let reassignments = targets.iter().map(|(partition, replicas)| {
            let target = ReassignablePartition {
                partition_index: partition.index,
                replicas: Some(replicas.clone()),
            };
            (partition, target)
        });
        let request = AlterPartitionReassignmentsRequest {
            timeout_ms: self.timeout_ms(),
            topics: by_topic(reassignments, |name, partitions| ReassignableTopic {
                name,
                partitions,
            }),
            ..Default::default()
        };
        self.retrying(|it| {
            let reply = it.call_controller(&request)?;
            Error::check(reply.error_code, reply.error_message, || {
                "move partitions".into()
            })?;
            for topic in reply.responses {
                for it in topic.partitions {
                    Error::check(it.error_code, it.error_message, || {
                        format!("move {}-{}", topic.name, it.partition_index)
                    })?;
                }
            }
            Ok(())
        })
    }

    /// The partitions with a reassignment in progress.
    pub(crate) fn moving(&mut self) -> Result<Moving> {
        self.retrying(Self::moving_now)
    }

    /// Does not retry.
    pub(crate) fn moving_now(&mut self) -> Result<Moving> {
        let reply = self.call_controller(&ListPartitionReassignmentsRequest::default())?;
        Error::check(reply.error_code, reply.error_message, || {
            "list the moves under way".into()
        })?;
        let moving = reply.topics.into_iter().flat_map(|topic| {
            topic
                .partitions
                .into_iter()
                .map(move |it| (Partition::new(&topic.name, it.partition_index), it))
        });
        Ok(moving.collect())
    }

    /// By how much the new replicas are smaller than the largest one.
    pub(crate) fn bytes_left(&mut self, moving: &Moving) -> u64 {
        let nodes = BTreeSet::from_iter(moving.values().flat_map(|it| &it.replicas));
        let asked = by_topic(
            moving.keys().map(|it| (it, it.index)),
            |topic, partitions| DescribableLogDirTopic { topic, partitions },
        );
        let disks = BTreeMap::from_iter(nodes.into_iter().map(|node| {
            (
                node,
                self.disk_of(*node, Some(asked.clone())).unwrap_or_default(),
            )
        }));
        let left = moving.iter().flat_map(|(partition, it)| {
            let size = |node| {
                disks
                    .get(node)
                    .and_then(|it| it.sizes.get(partition))
                    .map_or(0, |it| *it.max(&0) as u64)
            };
            let largest = it.replicas.iter().map(size).max().unwrap_or(0);
            it.adding_replicas
                .iter()
                .map(move |node| largest.saturating_sub(size(node)))
        });
        left.fold(0, u64::saturating_add)
    }

    /// Elects preferred leaders, or with `unclean` any replica where there is no leader. `None` means
    /// all partitions. Returns each one's outcome, unless it needed no election.
    pub(crate) fn elect(
        &mut self,
        partitions: Option<&[Partition]>,
        unclean: bool,
    ) -> Result<BTreeMap<Partition, Result<()>>> {
        let nest = |topic, partitions| ElectionTopic { topic, partitions };
        let request = ElectLeadersRequest {
            election_type: unclean.into(),
            topic_partitions: partitions
                .map(|all| by_topic(all.iter().map(|it| (it, it.index)), nest)),
            timeout_ms: self.timeout_ms(),
        };
        self.retrying(|it| {
            let (reply, mut outcomes) = (it.call_controller(&request)?, BTreeMap::new());
            Error::check(reply.error_code, None, || "elect leaders".to_owned())?;
            for topic in reply.replica_election_results {
                for it in topic.partition_result {
                    let partition = Partition::new(&topic.topic, it.partition_id);
                    let outcome = Error::check(it.error_code, it.error_message, || {
                        format!("elect a leader of {partition}")
                    });
                    match it.error_code {
                        ErrorCode::ELECTION_NOT_NEEDED => {}
                        ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE
                        | ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE => {
                            drop(outcomes.insert(partition, outcome))
                        }
                        _ => drop(outcomes.insert(partition, Ok(outcome?))),
                    }
                }
            }
            Ok(outcomes)
        })
    }
}
