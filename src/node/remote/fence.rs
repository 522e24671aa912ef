//! Keeps a copy of the cluster away from the original's store.
//!
//! A copy has the same cluster id, and each would delete the other's objects as orphans. So the
//! controller keeps raising an epoch in the owner object, and a copy that is left behind stops. A
//! copy could be the first to raise it, so one on copied files or at new addresses must be let in.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Instant;

use futures_util::future::join_all;

use crate::io::{now, sleep};
use crate::log::remote::{OWNER_KEY, Owner, OwnerEpoch};
use crate::metadata::Image;
use crate::node::BrokerServer;
use crate::shard::{CaptureStep, txn_rpc};

/// An operator creates it after moving the whole cluster.
const ACCEPT_MOVE_KEY: &str = "accept-move";

/// When this controller last raised the epoch.
pub(super) type FencedAt = Cell<Option<Instant>>;

impl BrokerServer {
    /// Whether no running node has the files and the address that it had at the last epoch.
    async fn has_moved(&self) -> bool {
        let unmoved = || self.member().image().remote.unmoved_nodes.clone();
        if unmoved().contains(&self.shard.node_id()) {
            return false;
        }
        // A copy's metadata still lists each node of the original that was not copied.
        let ping = async |node| {
            let answer = txn_rpc::capture_on(&self.shard, node, CaptureStep::Ping).await;
            // It may have registered since the list was read.
            answer.is_some() && unmoved().contains(&node)
        };
        let answers = join_all(unmoved().into_iter().map(ping)).await;
        !answers.contains(&true)
    }

    async fn has_accept_move(&self) -> Result<bool, String> {
        let exists = self.remote_storage().exists(ACCEPT_MOVE_KEY).await;
        exists.map_err(|it| it.to_string())
    }

    fn move_refusal(&self) -> String {
        let url = self
            .remote_storage()
            .address()
            .map(|it| it.url)
            .unwrap_or_default();
        format!(
            "every node has copied files or a new address, so this may be a copy of the cluster. If it is, run `ringmill cluster recover` and give it a store of its own. If the original is gone for good, create the empty object {}/{ACCEPT_MOVE_KEY}",
            url.trim_end_matches('/')
        )
    }

    /// Says what the first fence will find, so that a cluster does not look healthy until then.
    /// Never returns.
    pub(super) async fn report_move(&self) {
        loop {
            let is_refused = self.member().image().remote.unmoved_nodes.is_empty()
                && self.remote_storage().check_owner().await.is_ok()
                && self.has_accept_move().await == Ok(false);
            self.shard
                .set_remote_trouble(is_refused.then(|| self.move_refusal()));
            sleep(self.shard.timing().timeout).await;
        }
    }

    async fn put_owner(&self, owner: Owner) -> Result<(), String> {
        let put = self.remote_storage().request("write to", async |it| {
            it.put(OWNER_KEY.into(), vec![owner.to_object()]).await
        });
        put.await.map_err(|it| it.to_string())
    }

    /// Keeps the epoch rising while no restore point can be made.
    pub(super) async fn fence_copies_if_due(&self, fenced_at: &FencedAt) -> Result<(), String> {
        let interval = self.shard.settings().remote_upload_interval;
        match fenced_at.get() {
            Some(at) if now() - at < interval => Ok(()),
            _ => self.fence_copies(fenced_at).await,
        }
    }

    /// Once it has succeeded, no earlier copy of the cluster can change the store.
    pub(super) async fn fence_copies(&self, fenced_at: &FencedAt) -> Result<(), String> {
        let (storage, member) = (self.remote_storage(), self.member());
        let image = member.image();
        let before = image.remote.owner_epoch;
        let owner = storage.check_owner().await.map_err(|it| it.to_string())?;
        let is_accepted = self.has_accept_move().await?;
        if self.has_moved().await {
            if !is_accepted {
                return Err(self.move_refusal());
            }
            tracing::info!(
                "the object store has `{ACCEPT_MOVE_KEY}`, so this cluster goes on where it is now"
            );
        }
        // Even if it was not needed, and before the move counts, so that no later copy finds it.
        if is_accepted {
            let delete = storage.request("delete from", async |it| {
                it.delete(vec![ACCEPT_MOVE_KEY.into()]).await
            });
            delete.await.map_err(|it| it.to_string())?;
        }
        // The metadata stays at most one epoch ahead, or a copy could outrun the original's.
        if owner.epoch.number < before.number {
            self.put_owner(Owner {
                epoch: before,
                ..owner
            })
            .await?;
        }
        let epoch = OwnerEpoch {
            number: before.number.saturating_add(1),
            random: self.shard.host.random(),
        };
        let nodes = BTreeSet::from_iter(image.brokers.keys().copied());
        let raise = member.edit_remote_metadata(|it, _| {
            if it.owner_epoch == before {
                (it.owner_epoch, it.unmoved_nodes) = (epoch, nodes);
            }
        });
        if raise.await?.remote.owner_epoch != epoch {
            return Err("another controller has begun one".into());
        }
        member
            .until_shards_see(move |it: &Image| it.remote.owner_epoch.number >= epoch.number)
            .await;
        self.put_owner(Owner { epoch, ..owner }).await?;
        fenced_at.set(Some(now()));
        Ok(())
    }
}
