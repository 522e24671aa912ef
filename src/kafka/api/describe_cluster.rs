//! DescribeCluster v0-2. There is no separate endpoint for controllers.

use super::{CLUSTER_OPERATIONS, OPERATIONS_NOT_ASKED};
use crate::kafka::context::Context;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(in crate::kafka) async fn handle(
    context: &Context<'_>,
    request: DescribeClusterRequest,
    _: i16,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKERS {
        let is_known = request.endpoint_type == CONTROLLERS;
        return DescribeClusterResponse {
            error_code: if is_known {
                ErrorCode::MISMATCHED_ENDPOINT_TYPE
            } else {
                ErrorCode::UNSUPPORTED_ENDPOINT_TYPE
            },
            error_message: Some("This endpoint describes brokers.".to_owned()),
            ..Default::default()
        };
    }
    let shard = context.shard;
    let view = shard.view();
    let brokers = view
        .image
        .brokers
        .values()
        .filter(|broker| request.include_fenced_brokers || shard.is_listed(broker.id))
        .filter_map(|broker| {
            let (host, port) = context.endpoint(broker)?;
            Some(DescribeClusterBroker {
                broker_id: broker.id.0,
                host,
                port,
                rack: broker.rack.clone(),
                is_fenced: !shard.is_listed(broker.id),
            })
        });
    DescribeClusterResponse {
        cluster_id: shard.cluster_id(),
        controller_id: shard.controller_for_clients(),
        brokers: brokers.collect(),
        cluster_authorized_operations: if request.include_cluster_authorized_operations {
            CLUSTER_OPERATIONS
        } else {
            OPERATIONS_NOT_ASKED
        },
        ..Default::default()
    }
}
