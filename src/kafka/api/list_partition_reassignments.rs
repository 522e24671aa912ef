//! ListPartitionReassignments v0, from this node's metadata.

use std::collections::{BTreeMap, BTreeSet};

use crate::kafka::context::Context;
use crate::wire::BrokerId;
use crate::wire::messages::*;

fn without(nodes: &[BrokerId], others: &[BrokerId]) -> Vec<i32> {
    let rest = nodes.iter().filter(|node| !others.contains(node));
    rest.map(|node| node.0).collect()
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ListPartitionReassignmentsRequest,
    _: i16,
) -> ListPartitionReassignmentsResponse {
    let mut asked = BTreeMap::<_, BTreeSet<i32>>::new();
    for topic in request.topics.iter().flatten() {
        asked
            .entry(&topic.name)
            .or_default()
            .extend(&topic.partition_indexes);
    }
    let image = &context.shard.view().image;
    let topics = image.topics.values().map(|topic| {
        let is_asked = |index: &i32| {
            request.topics.is_none() || asked.get(&topic.name).is_some_and(|it| it.contains(index))
        };
        let partitions = topic.partitions().filter_map(|(id, registration)| {
            let reassignment = registration
                .reassignment
                .as_ref()
                .filter(|_| is_asked(&id.partition))?;
            Some(OngoingPartitionReassignment {
                partition_index: id.partition,
                replicas: BrokerId::list_to_wire(&registration.replicas),
                adding_replicas: without(&reassignment.to, &reassignment.from),
                removing_replicas: without(&reassignment.from, &reassignment.to),
            })
        });
        OngoingTopicReassignment {
            name: topic.name.clone(),
            partitions: partitions.collect(),
        }
    });
    ListPartitionReassignmentsResponse {
        topics: topics
            .filter(|topic| !topic.partitions.is_empty())
            .collect(),
        ..Default::default()
    }
}
