//! Hands out producer ids from blocks that the controller gives to this shard.

use std::ops::Range;
use std::rc::Rc;

use futures_util::lock::Mutex;

use super::{Mesh, ShardId};
use crate::controller::ClusterMember;
use crate::wire::ErrorCode;

pub(crate) struct ProducerIdManager {
    mesh: Rc<Mesh>,
    block: Mutex<Range<i64>>,
}

impl ProducerIdManager {
    pub(super) fn new(mesh: Rc<Mesh>) -> Self {
        Self {
            mesh,
            block: Mutex::new(0..0),
        }
    }

    pub(crate) async fn next(&self) -> Result<i64, ErrorCode> {
        let mut block = self.block.lock().await;
        if block.is_empty() {
            let take = async |member: Rc<ClusterMember>| member.take_producer_ids().await;
            *block = self.mesh.ask(ShardId::FIRST, 0, take).await.unwrap_or(0..0);
        }
        block.next().ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
    }
}
