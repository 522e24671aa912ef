//! Keeps a copy of the cluster away from the original's store.
//!
//! A copy has the same cluster id, and each would delete the other's objects as orphans. So the
//! controller raises an epoch in the owner object before each restore point, and a copy that is left
//! behind stops. A copy could be the first to raise it, so one at new addresses must be let in.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use crate::log::remote::{OWNER_KEY, Owner, OwnerEpoch};
use crate::metadata::Image;
use crate::node::BrokerServer;
use crate::wire::BrokerId;

/// An operator creates it after moving the whole cluster.
const ACCEPT_MOVE_KEY: &str = "accept-move";

fn addresses(image: &Image, nodes: impl IntoIterator<Item = BrokerId>) -> BTreeSet<String> {
    let address = |node| Some(image.brokers.get(&node)?.peer_address.as_ref()?.to_string());
    nodes.into_iter().filter_map(address).collect()
}

impl BrokerServer {
    /// `running` have just answered this controller. True if an operator has accepted a move.
    async fn check_move(&self, running: &BTreeSet<BrokerId>) -> Result<bool, String> {
        let image = self.member().image();
        let found = addresses(
            &image,
            running.iter().copied().chain([self.shard.node_id()]),
        );
        let known = &image.remote.node_addresses;
        if known.is_empty() || found.is_empty() || !known.is_disjoint(&found) {
            return Ok(false);
        }
        let is_accepted = self.remote_storage().request("read from", async |it| {
            match it.get(ACCEPT_MOVE_KEY.into(), None).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
                outcome => outcome.map(|_| true),
            }
        });
        match is_accepted.await.map_err(|it| it.to_string())? {
            true => Ok(true),
            false => Err(format!(
                "every node has a new address, so this may be a copy of the cluster. If the original is gone for good, create an empty object `{ACCEPT_MOVE_KEY}` beside the store's `{OWNER_KEY}`"
            )),
        }
    }

    async fn put_owner(&self, owner: Owner) -> Result<(), String> {
        let put = self.remote_storage().request("write to", async |it| {
            it.put(OWNER_KEY.into(), vec![owner.to_object()]).await
        });
        put.await.map_err(|it| it.to_string())
    }

    /// Once it has succeeded, no earlier copy of the cluster can change the store.
    pub(super) async fn fence_copies(&self, running: &BTreeSet<BrokerId>) -> Result<(), String> {
        let (storage, member) = (self.remote_storage(), self.member());
        let has_moved = self.check_move(running).await?;
        let before = member.image().remote.owner_epoch;
        let owner = storage.check_owner().await.map_err(|it| it.to_string())?;
        // It goes first, so that no crash leaves it for a later copy.
        if has_moved {
            let delete = storage.request("delete from", async |it| {
                it.delete(vec![ACCEPT_MOVE_KEY.into()]).await
            });
            delete.await.map_err(|it| it.to_string())?;
        }
        // The metadata stays at most one epoch ahead, or a copy could outrun the original's.
        if owner.epoch != before {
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
        let image = member.image();
        let raise = member.edit_remote_metadata(|it, _| {
            if it.owner_epoch == before {
                it.owner_epoch = epoch;
                it.node_addresses = addresses(&image, image.brokers.keys().copied());
            }
        });
        if raise.await?.remote.owner_epoch != epoch {
            return Err("another controller has begun one".into());
        }
        member
            .until_shards_see(move |it: &Image| it.remote.owner_epoch.number >= epoch.number)
            .await;
        self.put_owner(Owner { epoch, ..owner }).await
    }
}
