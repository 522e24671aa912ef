//! UnregisterBroker v0. Unlike Kafka, it refuses a node that still has replicas.

use super::error_of;
use crate::kafka::context::Context;
use crate::wire::BrokerId;
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: UnregisterBrokerRequest,
    _: i16,
) -> UnregisterBrokerResponse {
    let node = request.broker_id;
    let outcome =
        (context.shard).with_member(0, async move |it| it.unregister(BrokerId(node)).await);
    let (error_code, error_message) = error_of(&outcome.await);
    UnregisterBrokerResponse {
        error_code,
        error_message,
        ..Default::default()
    }
}
