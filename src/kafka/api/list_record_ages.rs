//! ListRecordAges v0, which Kafka does not have: how old the records at some offsets are.

use crate::auth::acl::Operation;
use crate::io::now_ms;
use crate::kafka::context::Context;
use crate::replica::Replica;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Offset};

/// Each may be a read from the disk.
const POSITIONS_MAX: usize = 10_000;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ListRecordAgesRequest,
    _: i16,
) -> ListRecordAgesResponse {
    let (view, principal) = (context.shard.view(), context.principal());
    let items = request.positions.iter().enumerate().map(|(count, it)| {
        let topic =
            context
                .access(&view, &principal)
                .topic(Operation::Describe, &it.topic, None)?;
        (count < POSITIONS_MAX)
            .then_some(())
            .ok_or(ErrorCode::INVALID_REQUEST)?;
        Ok((topic.route(it.partition_index)?, Offset(it.offset)))
    });
    let work = async |replica: &Replica, offset| {
        replica.check_leader(None)?;
        replica.age_at(offset, now_ms()).await
    };
    let ages = context
        .shard
        .on_replicas(items.collect(), work)
        .await
        .into_iter()
        .map(|outcome| RecordAge {
            error_code: outcome.err().unwrap_or_default(),
            age_ms: outcome.ok().flatten().unwrap_or(-1),
        });
    ListRecordAgesResponse {
        ages: ages.collect(),
    }
}
