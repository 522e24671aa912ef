//! Connects the log managers of shards that share journal writes.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::ReplicaManager;
use crate::log::{CheckpointRequest, LogError, OtherShards, SharedEntries};
use crate::shard::ShardId;
use crate::shard::mesh::{Mesh, Message};

impl OtherShards for Mesh {
    fn return_entries(&self, to: usize, entries: Box<SharedEntries>) {
        self.post(ShardId(to as u16), Message::JournalWritten(entries));
    }

    fn memory_shortfall(&self) -> usize {
        self.shard().node.memory_shortfall()
    }

    fn checkpoint(
        &self,
        shard: usize,
        request: CheckpointRequest,
    ) -> LocalBoxFuture<'_, Result<(), LogError>> {
        let run = async move |it: Rc<ReplicaManager>| it.log_manager.checkpoint_for(request).await;
        Box::pin(self.ask(ShardId(shard as u16), 0, run))
    }
}
