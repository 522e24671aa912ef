//! WriteTxnMarkers v1-2, with which an operator aborts a stuck transaction (KIP-664). Coordinators
//! send their markers by the cluster port, so unlike Kafka this commits nothing.

use std::collections::BTreeSet;

use crate::kafka::context::Context;
use crate::wire::batch::Marker;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, LeaderEpoch, ProducerId};

async fn write(context: &Context<'_>, asked: WritableTxnMarker) -> WritableTxnMarkerResult {
    let marker = Marker {
        producer_id: ProducerId(asked.producer_id),
        producer_epoch: asked.producer_epoch,
        commits: false,
        coordinator_epoch: LeaderEpoch::from_wire(asked.coordinator_epoch),
    };
    let view = context.shard.view();
    let mut seen = BTreeSet::new();
    let mut target = |name: &str, index| match view.named(name)? {
        topic if !seen.insert((topic.topic.id, index)) => Err(ErrorCode::INVALID_REQUEST),
        _ if asked.transaction_result || asked.producer_id < 0 || asked.producer_epoch < 0 => {
            Err(ErrorCode::INVALID_REQUEST)
        }
        // Only a coordinator raises a producer's epoch with a marker (KIP-1228).
        _ if asked.transaction_version >= 2 => Err(ErrorCode::INVALID_REQUEST),
        topic if topic.topic.name == crate::metadata::TRANSACTIONS_TOPIC => {
            Err(ErrorCode::INVALID_TOPIC_EXCEPTION)
        }
        // Below even the -1 of a producer that has no marker yet.
        _ if asked.coordinator_epoch < -1 => Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED),
        topic => Ok((topic.route(index)?, None)),
    };
    let mut targets = Vec::new();
    for topic in &asked.topics {
        targets.extend((topic.partition_indexes.iter()).map(|index| target(&topic.name, *index)));
    }
    let mut outcomes = (context.shard.write_markers(marker, targets).await).into_iter();
    let answer = |topic: WritableTxnMarkerTopic| WritableTxnMarkerTopicResult {
        name: topic.name,
        partitions: (topic.partition_indexes.into_iter().zip(&mut outcomes))
            .map(
                |(partition_index, outcome)| WritableTxnMarkerPartitionResult {
                    partition_index,
                    error_code: outcome.err().unwrap_or_default(),
                },
            )
            .collect(),
    };
    WritableTxnMarkerResult {
        producer_id: asked.producer_id,
        topics: asked.topics.into_iter().map(answer).collect(),
    }
}

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: WriteTxnMarkersRequest,
    _: i16,
) -> WriteTxnMarkersResponse {
    let mut markers = Vec::new();
    for asked in request.markers {
        markers.push(write(context, asked).await);
    }
    WriteTxnMarkersResponse { markers }
}
