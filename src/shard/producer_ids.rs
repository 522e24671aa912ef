//! Hands out producer ids from blocks that the controller gives to this shard.

use std::ops::Range;
use std::rc::Rc;

use futures_util::lock::Mutex;

use super::{Mesh, ShardId};
use crate::controller::ClusterMember;
use crate::wire::{ErrorCode, ProducerId};

pub(crate) struct ProducerIdManager {
    mesh: Rc<Mesh>,
    block: Mutex<Range<ProducerId>>,
}

impl ProducerIdManager {
    pub(super) fn new(mesh: Rc<Mesh>) -> Self {
        Self {
            mesh,
            block: Mutex::default(),
        }
    }

    pub(crate) async fn next(&self) -> Result<ProducerId, ErrorCode> {
        let mut block = self.block.lock().await;
        if block.is_empty() {
            let take = async |member: Rc<ClusterMember>| member.take_producer_ids().await;
            *block = self
                .mesh
                .ask(ShardId::FIRST, 0, take)
                .await
                .map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        }
        if block.is_empty() {
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        let id = block.start;
        block.start = id.after(1);
        Ok(id)
    }
}
