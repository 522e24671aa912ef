//! The controller's work on object storage: claiming it, making restore points, and deleting what
//! none of them needs.

mod collect;
mod fence;
mod point;
mod points;
mod restore;

use std::io;
use std::rc::Rc;

pub(crate) use self::point::{Point, PointName, fuzz_point};
pub(crate) use self::restore::Restored;
use super::BrokerServer;
use crate::controller::require_v2;
use crate::io::{race, sleep};
use crate::log::remote::{OWNER_KEY, Owner, OwnerEpoch, RemoteStorage, read_owner};
use crate::metadata::Image;

impl BrokerServer {
    fn remote_storage(&self) -> &Rc<RemoteStorage> {
        &self.shard.replicas.log_manager().remote
    }

    /// Runs on every node that has a store.
    pub(super) async fn manage_remote_storage(self: Rc<Self>) {
        let (member, tick) = (self.member(), self.shard.timing().tick());
        // Names a wrong bucket or key at once, and not only when this node first has something to upload.
        if self.shard.view().image.remote.store_id.is_some() {
            let _ = self.remote_storage().check_owner().await;
            // If this is a copy and the original still runs, that raises the owner's epoch first.
            let delay = sleep(2 * self.shard.settings().remote_upload_interval);
            race(delay, self.report_move()).await;
        } else {
            let _ = self
                .remote_storage()
                .request("read from", async |it| {
                    self.check_claimable(read_owner(it).await?)
                })
                .await;
        }
        loop {
            self.shard.set_remote_trouble(None);
            while !member.is_active_controller()
                || require_v2(member.image().metadata_version).is_err()
            {
                sleep(tick).await;
            }
            let work = async {
                while let Err(trouble) = self.claim().await {
                    self.shard.set_remote_trouble(Some(trouble));
                    sleep(self.shard.timing().timeout).await;
                }
                member
                    .until_shards_see(|it: &Image| it.remote.store_id.is_some())
                    .await;
                let fenced_at = fence::FencedAt::default();
                race(
                    self.make_points(&fenced_at),
                    self.collect_periodically(&fenced_at),
                )
                .await;
            };
            let deposed = async {
                while member.is_active_controller() {
                    sleep(tick).await;
                }
            };
            race(work, deposed).await;
        }
    }

    fn check_claimable(&self, owner: Option<Owner>) -> io::Result<Option<Owner>> {
        match owner {
            Some(Owner { cluster, .. }) if Some(&cluster) != self.shard.node.cluster_id.get() => {
                Err(io::Error::other(format!(
                    "it belongs to cluster {cluster}. Give this cluster a prefix of its own"
                )))
            }
            owner => Ok(owner),
        }
    }

    /// A cluster claims a store only once, so that nodes with different stores cannot both use theirs.
    async fn claim(&self) -> Result<(), String> {
        let (storage, cluster) = (
            self.remote_storage(),
            *self.shard.node.cluster_id.get().expect("the node is open"),
        );
        if self.member().image().remote.store_id.is_some() {
            return Ok(());
        }
        let claim = storage.request("claim", async |store| {
            if read_owner(store).await?.is_none() {
                store
                    .put_if_absent(
                        OWNER_KEY.into(),
                        Owner {
                            cluster,
                            store_id: storage.random_id(),
                            epoch: OwnerEpoch::default(),
                        }
                        .to_object(),
                    )
                    .await?;
            }
            self.check_claimable(read_owner(store).await?)?
                .ok_or(io::ErrorKind::NotFound.into())
        });
        let store_id = claim.await.map_err(|it| it.to_string())?.store_id;
        self.member()
            .edit_remote_metadata(|it, _| {
                if it.store_id.is_none() {
                    (it.store_id, it.address) = (Some(store_id), storage.address());
                    it.unmoved_nodes = self.member().image().brokers.keys().copied().collect();
                }
            })
            .await
            .map(drop)
    }
}
