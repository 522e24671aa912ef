//! Deleting old restore points, and then the objects that no later one can need.
//!
//! The oldest point that stays has an image that the cluster has committed. Every later index is
//! made from that image's indexes and from new uploads, and no upload of an older generation than
//! the one before that image's is committed any more.

use std::collections::BTreeSet;

use super::PointName;
use super::fence::FencedAt;
use super::point::POINTS_DIR;
use crate::io::{ObjectStore, now, now_ms, sleep, yield_now};
use crate::log::remote::{OBJECTS_DIR, OWNER_KEY, ObjectId, RemoteError};
use crate::metrics::{self, Counter};
use crate::node::BrokerServer;

/// What S3 deletes in one request.
const KEYS_AT_ONCE: usize = 1000;

impl BrokerServer {
    /// Never returns.
    pub(super) async fn collect_periodically(&self, fenced_at: &FencedAt) {
        let settings = self.shard.settings();
        while fenced_at.get().is_none() {
            sleep(self.shard.timing().tick()).await;
        }
        // A controller that never lasts for a whole generation must get its turn too.
        let mut pause = settings.remote_upload_interval;
        loop {
            let (began, began_ms) = (now(), now_ms());
            sleep(std::mem::replace(
                &mut pause,
                settings.remote_generation_time(),
            ))
            .await;
            // A clock that has jumped ahead would make every point look old.
            if now_ms() - began_ms > (now() - began + pause).as_millis() as i64 {
                continue;
            }
            if let Err(cause) = self.collect().await {
                tracing::warn!(%cause, "old objects stay in the store until the next attempt");
            }
        }
    }

    async fn delete_objects(&self, keys: &[String]) -> Result<(), RemoteError> {
        for keys in keys.chunks(KEYS_AT_ONCE) {
            self.remote_storage()
                .request("delete from", async |it| it.delete(keys.to_vec()).await)
                .await?;
            metrics::add(Counter::RemoteObjectsDeleted, keys.len());
        }
        Ok(())
    }

    async fn collect(&self) -> Result<(), RemoteError> {
        let (storage, since_ms) = (
            self.remote_storage(),
            now_ms() - self.shard.settings().remote_history.as_millis() as i64,
        );
        storage.check_owner().await?;
        let names = storage
            .request("list", async |it| PointName::list(it).await)
            .await?;
        // The last one from before the history began is what a restore to its beginning needs.
        let Some(oldest) = names.iter().rposition(|it| it.stored_ms <= since_ms) else {
            return Ok(());
        };
        let image = storage
            .request("read from", async |it| names[oldest].read(it).await)
            .await?
            .image;
        let mut live = BTreeSet::new();
        for (id, registration) in image.partitions() {
            if let Some(remote) = &registration.remote {
                storage.mark(id, remote, &mut live).await?;
            }
        }
        self.delete_objects(&Vec::from_iter(names[..oldest].iter().map(|it| it.key())))
            .await?;
        let is_garbage = |key: &&String| {
            ObjectId::of_key(storage.own_store(), key).is_some_and(|it| {
                it.generation.saturating_add(1) < image.remote.generation && !live.contains(&it)
            })
        };
        let mut garbage = Vec::new();
        for keys in storage
            .request("list", async |it| it.list(OBJECTS_DIR).await)
            .await?
            .chunks(KEYS_AT_ONCE)
        {
            garbage.extend(keys.iter().filter(is_garbage).cloned());
            yield_now().await;
        }
        self.delete_objects(&garbage).await?;
        let unfinished = async |it: &dyn ObjectStore| {
            it.delete_unfinished(OWNER_KEY).await?;
            it.delete_unfinished(OBJECTS_DIR).await?;
            it.delete_unfinished(POINTS_DIR).await
        };
        storage.request("delete from", unfinished).await
    }
}
