//! AddOffsetsToTxn v0-4. It adds the group's partition of `__consumer_offsets`.

use super::transaction_calls::{add_partitions, fenced_as};
use crate::kafka::context::Context;
use crate::metadata::OFFSETS_TOPIC;
use crate::replica::ProducerEpoch;
use crate::wire::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use crate::wire::{ErrorCode, ProducerId};

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: AddOffsetsToTxnRequest,
    version: i16,
) -> AddOffsetsToTxnResponse {
    let add = async {
        let (shard, group) = (context.shard, &request.group_id);
        // The topic may not exist yet, and only its number of partitions matters here.
        let _ = shard.find_coordinator(OFFSETS_TOPIC, group).await;
        let (index, _) = (shard.coordinator_of(OFFSETS_TOPIC, group))
            .ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        let producer = ProducerEpoch {
            id: ProducerId(request.producer_id),
            epoch: request.producer_epoch,
        };
        let partitions = [(OFFSETS_TOPIC, index)].into_iter().collect();
        add_partitions(
            context,
            &request.transactional_id,
            producer,
            partitions,
            false,
        )
        .await
    };
    AddOffsetsToTxnResponse {
        error_code: fenced_as(add.await.err().unwrap_or_default(), version >= 2),
        ..Default::default()
    }
}
