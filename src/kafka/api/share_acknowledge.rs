//! ShareAcknowledge v1-2. v2 adds renewal (KIP-1222).

use super::leaders::Hints;
use super::share_fetch::lock_timeout_ms;
use crate::kafka::context::Context;
use crate::kafka::share_session::{NO_DEMAND, ShareRequest};
use crate::wire::messages::*;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: ShareAcknowledgeRequest,
    _: i16,
) -> ShareAcknowledgeResponse {
    let mut response = ShareAcknowledgeResponse {
        acquisition_lock_timeout_ms: lock_timeout_ms(context, request.group_id.as_deref()),
        ..Default::default()
    };
    let request = ShareRequest {
        group_id: request.group_id,
        member_id: request.member_id,
        epoch: request.share_session_epoch,
        is_renewal: request.is_renew_ack,
        topics: request.topics,
        forgotten: None,
    };
    let results = match context
        .share_request(request, NO_DEMAND, None::<std::future::Pending<()>>)
        .await
    {
        Ok((results, _)) => results,
        Err(refusal) => {
            return ShareAcknowledgeResponse {
                error_code: refusal.code,
                error_message: Some(refusal.message),
                ..response
            };
        }
    };
    let mut hints = Hints::default();
    for (id, result) in results {
        let (error_code, error_message) = result
            .acknowledge_error
            .map(|it| (it.code, Some(it.message)))
            .unwrap_or_default();
        let current_leader = hints.leader_for(context, error_code, ("", id.topic, id.partition));
        let data = ShareAcknowledgePartitionData {
            partition_index: id.partition,
            error_code,
            error_message,
            current_leader,
        };
        match response.responses.last_mut() {
            Some(last) if last.topic_id == id.topic => last.partitions.push(data),
            _ => response.responses.push(ShareAcknowledgeTopicResponse {
                topic_id: id.topic,
                partitions: vec![data],
            }),
        }
    }
    ShareAcknowledgeResponse {
        node_endpoints: hints.endpoints,
        ..response
    }
}
