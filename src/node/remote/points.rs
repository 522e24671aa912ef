//! Making restore points.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;

use super::fence::FencedAt;
use super::{Point, PointName};
use crate::config::Settings;
use crate::io::{now, now_ms, sleep, timeout};
use crate::log::LogId;
use crate::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
use crate::node::BrokerServer;
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::replica::Cut;
use crate::shard::{CaptureStep, Captured, txn_rpc};
use crate::wire::{BrokerId, LeaderEpoch, Uuid};

/// An election spoils a point now and then, which is not worth a word.
const QUIET_FAILURES: u32 = 2;

fn is_in_step(topic: &Topic, image: &Image, settings: &Settings) -> bool {
    let config = image.layers(settings).in_force(&topic.overrides);
    config.is_ok_and(|it| topic.is_in_restore_points(&it))
}

fn name_of(image: &Image, id: LogId) -> String {
    format!("{}-{}", image.topics[&id.topic].name, id.partition)
}

/// A leader that has been replaced may not know of it, and have given less than is committed.
fn check_leaders<'a>(
    image: &Image,
    topics: impl IntoIterator<Item = &'a Arc<Topic>>,
    epoch_of: impl Fn(LogId) -> Option<LeaderEpoch>,
) -> Result<(), String> {
    let mut partitions = topics.into_iter().flat_map(|it| it.partitions());
    match partitions.find(|(id, it)| it.leader.is_none() || epoch_of(*id) != Some(it.leader_epoch))
    {
        Some((id, _)) => Err(format!("the leader of {} is not ready", name_of(image, id))),
        None => Ok(()),
    }
}

/// A partition whose records the store does not have yet, up to its cut.
fn first_missing(image: &Image, cuts: &BTreeMap<LogId, Cut>) -> Result<Option<LogId>, String> {
    let mut missing = None;
    for (id, cut) in cuts {
        let Some(registration) = image.partition(*id) else {
            continue;
        };
        let remote = registration.remote.as_ref();
        if registration.unclean_epoch > cut.leader_epoch
            || remote.is_some_and(|it| it.compacted_until > cut.stable)
        {
            return Err(format!("{} has changed beneath it", name_of(image, *id)));
        }
        missing = missing.or(remote.is_none_or(|it| it.end < cut.end).then_some(*id));
    }
    Ok(missing)
}

impl BrokerServer {
    /// Never returns.
    pub(super) async fn make_points(&self, fenced_at: &FencedAt) {
        let (interval, mut failures) = (self.shard.settings().remote_upload_interval, 0);
        loop {
            let began = now();
            let outcome = self.make_point(fenced_at).await;
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            if failures == 0 || failures > QUIET_FAILURES {
                self.shard.set_remote_trouble(
                    outcome
                        .err()
                        .map(|why| format!("no restore point can be made: {why}")),
                );
            }
            // A node that does not answer holds up commit markers, so the attempts must not be many.
            sleep(
                interval
                    .min(
                        self.shard
                            .timing()
                            .timeout
                            .saturating_mul(if failures == 0 { u32::MAX } else { failures }),
                    )
                    .saturating_sub(now() - began),
            )
            .await;
        }
    }

    async fn capture(&self, nodes: &BTreeSet<BrokerId>, step: CaptureStep) -> Captured {
        let all = join_all(
            nodes
                .iter()
                .map(|node| txn_rpc::capture_on(&self.shard, *node, step)),
        )
        .await;
        all.into_iter()
            .flatten()
            .fold(Captured::default(), Captured::add)
    }

    /// Returns the cuts of the topics that are in step, the other tiered topics, and the groups' offsets.
    async fn take_cuts(&self) -> Result<(Captured, BTreeSet<Uuid>), String> {
        let (settings, image, id) = (
            self.shard.settings(),
            self.member().image(),
            self.shard.host.random(),
        );
        let needed = image
            .topics
            .values()
            .filter(|it| it.is_internal() || is_in_step(it, &image, settings));
        let leader = |(id, it): (LogId, &crate::replica::PartitionRegistration)| {
            it.leader
                .ok_or_else(|| format!("{} has no leader", name_of(&image, id)))
        };
        let nodes: BTreeSet<_> = needed
            .flat_map(|it| it.partitions())
            .map(leader)
            .collect::<Result<_, _>>()?;

        let quiet = self.capture(&nodes, CaptureStep::HoldMarkers(id)).await;
        #[cfg(test)]
        let early = match is_planted(Bug::CutWhileCommitting) {
            true => Some(self.capture(&nodes, CaptureStep::ReleaseMarkers(id)).await),
            false => None,
        };
        let groups = self.capture(&nodes, CaptureStep::ReadOffsets).await;
        let mut cuts = self.capture(&nodes, CaptureStep::CutLogs).await.cuts;
        let held = self.capture(&nodes, CaptureStep::ReleaseMarkers(id)).await;
        #[cfg(test)]
        let held = early.unwrap_or(held);

        // A commit shows that this image is the newest.
        let image = self.member().edit_remote_metadata(|it, now_ms| {
            if (now_ms - it.generation_began_ms).abs()
                >= settings.remote_generation_time().as_millis() as i64
            {
                (it.generation, it.generation_began_ms) = (it.generation + 1, now_ms);
            }
        });
        let image = &*image.await?;
        for found in [&quiet, &held] {
            check_leaders(image, image.topic_named(TRANSACTIONS_TOPIC), |id| {
                found.coordinators.get(&id).copied()
            })?;
        }
        check_leaders(image, image.topic_named(OFFSETS_TOPIC), |id| {
            groups.coordinators.get(&id).copied()
        })?;
        let (in_step, others): (Vec<_>, Vec<_>) = image
            .topics
            .values()
            .partition(|it| is_in_step(it, image, settings));
        check_leaders(image, in_step, |id| cuts.get(&id).map(|it| it.leader_epoch))?;
        let partial = BTreeSet::from_iter(
            others
                .iter()
                .filter(|it| it.partitions.iter().any(|it| it.remote.is_some()))
                .map(|it| it.id),
        );
        cuts.retain(|id, _| !partial.contains(&id.topic));
        Ok((Captured { cuts, ..groups }, partial))
    }

    async fn make_point(&self, fenced_at: &FencedAt) -> Result<(), String> {
        self.fence_copies_if_due(fenced_at).await?;
        let (settings, member, storage, cut_ms) = (
            self.shard.settings(),
            self.member(),
            self.remote_storage(),
            now_ms(),
        );
        let (
            Captured {
                mut cuts, offsets, ..
            },
            mut partial,
        ) = self.take_cuts().await?;
        let image = loop {
            let image = member.image();
            let topics = BTreeSet::from_iter(cuts.keys().map(|it| it.topic));
            partial.extend(topics.into_iter().filter(|it| {
                image
                    .topics
                    .get(it)
                    .is_some_and(|it| !is_in_step(it, &image, settings))
            }));
            cuts.retain(|id, _| !partial.contains(&id.topic));
            let Some(missing) = first_missing(&image, &cuts)? else {
                break image;
            };
            if now_ms() - cut_ms
                > 5 * settings
                    .remote_upload_interval
                    .max(self.shard.timing().timeout)
                    .as_millis() as i64
            {
                let name = name_of(&image, missing);
                self.shard.set_remote_trouble(Some(format!("the next restore point waits for {name}, which is behind with its uploads or has a transaction open")));
            }
            timeout(
                settings.remote_upload_interval,
                member.until_applied(|it| it.version > image.version),
            )
            .await;
            self.fence_copies_if_due(fenced_at).await?;
        };
        let name = PointName {
            version: image.version,
            stored_ms: now_ms(),
        };
        let (cluster, history_ms) = (
            *self.shard.node.cluster_id.get().expect("the node is open"),
            settings.remote_history.as_millis() as i64,
        );
        let object = Point {
            cluster,
            cut_ms,
            history_ms,
            needs_login: settings.needs_login,
            topic_defaults: image.layers(settings).flattened(),
            image,
            cuts,
            partial,
            offsets,
        }
        .to_object();
        // A copy that lacks this point's image must not go on with the store.
        self.fence_copies(fenced_at).await?;
        storage
            .request("write to", async |it| {
                it.put(name.key(), vec![object]).await
            })
            .await
            .map_err(|it| it.to_string())?;
        member
            .edit_remote_metadata(|it, _| {
                (it.last_point_ms, it.address) = (Some(cut_ms), storage.address())
            })
            .await
            .map(drop)
    }
}
