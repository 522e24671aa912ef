//! A shard's background work on its partitions: retention and compaction, one partition at a time.

use std::convert::Infallible;
use std::rc::Rc;

use super::ReplicaManager;
use crate::config::TopicConfig;
use crate::io::{Budget, now_ms, sleep, spawn, spawn_background, yield_now};
use crate::log::CleanerLimits;
use crate::replica::Replica;
use crate::shard::view::TopicView;

impl ReplicaManager {
    pub(crate) fn start_cleaning(self: Rc<Self>, map_memory: Rc<Budget>) {
        spawn(self.clone().expire_periodically());
        spawn_background(self.compact_periodically(map_memory));
    }

    /// A replica is visited again at once for as long as `visit` returns true.
    async fn visit_replicas(
        &self,
        wanted: impl Fn(&TopicView) -> bool,
        mut visit: impl AsyncFnMut(&Replica, &TopicConfig) -> bool,
    ) {
        let is_wanted = |topic| {
            self.metadata
                .view()
                .with_id(topic)
                .is_ok_and(|topic| wanted(topic))
        };
        let ids: Vec<_> = self
            .replicas
            .borrow()
            .keys()
            .filter(|id| is_wanted(id.topic))
            .copied()
            .collect();
        for id in ids {
            // The topic may have changed or gone while earlier ones were visited.
            let topic = || {
                self.metadata
                    .view()
                    .with_id(id.topic)
                    .ok()
                    .filter(|topic| wanted(topic))
                    .cloned()
            };
            while let (Ok(replica), Some(topic)) = (self.get(id), topic())
                && visit(&replica, &topic.config).await
            {}
            yield_now().await;
        }
    }

    async fn expire_periodically(self: Rc<Self>) {
        let settings = &self.node.settings;
        loop {
            sleep(settings.retention_check_interval).await;
            let since_ms = now_ms()
                .saturating_sub_unsigned(settings.producer_id_expiration.as_millis() as u64);
            self.visit_replicas(
                |_| true,
                async |replica, config| {
                    replica.expire(config, since_ms).await;
                    false
                },
            )
            .await;
        }
    }

    async fn compact_periodically(self: Rc<Self>, map_memory: Rc<Budget>) -> Infallible {
        let (settings, node) = (&self.node.settings, &self.node);
        let limits = CleanerLimits::of(settings, node.shards.len());
        let mut more_may_be_due = false;
        loop {
            if !std::mem::take(&mut more_may_be_due) {
                sleep(settings.cleaner_backoff).await;
            }
            let mut memory = map_memory.take(0).await;
            let compact = async |replica: &Replica, config: &TopicConfig| {
                more_may_be_due |= replica.compact(config, limits, &mut memory).await;
                memory.amount() > 0
            };
            // A restore point may be cut before the remote log exists, and needs its records.
            let wanted = |it: &TopicView| {
                it.config.cleanup_policy.compact
                    && !(it.is_tiered() && settings.remote_url.is_some())
            };
            self.visit_replicas(wanted, compact).await;
        }
    }
}
