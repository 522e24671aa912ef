//! How far this node's shards have carried out the metadata.

use std::ops::RangeInclusive;

use super::ClusterMember;
use crate::controller::protocol::Stage;

#[derive(Default)]
pub(super) struct Published {
    /// Every shard routes by this version.
    version: u64,
    /// Versions whose directories are still being created or removed, oldest first. Those that
    /// were published together finish together, under the last one's number.
    unfinished: Vec<RangeInclusive<u64>>,
    /// A directory could not be removed, so deleted topics stay listed for the next start.
    has_leftovers: bool,
}

impl Published {
    fn is_finished(&self, version: u64) -> bool {
        !self.unfinished.iter().any(|it| it.contains(&version))
    }
}

impl ClusterMember {
    fn update_published(&self, change: impl FnOnce(&mut Published)) {
        let published = &mut *self.published.borrow_mut();
        change(published);
        let finished = (published.unfinished.first()).map_or(u64::MAX, |it| it.start() - 1);
        let (version, is_clean) = (published.version.min(finished), !published.has_leftovers);
        self.update_status(|status| {
            status.applied_version = version;
            if is_clean {
                status.cleaned = version;
            }
            if status.stage == Stage::Recovering {
                status.stage = Stage::Serving;
            }
        });
    }

    /// Records that every shard has image `version`. The first call ends the recovery stage.
    pub(crate) fn note_published(&self, version: u64) {
        self.update_published(|it| it.version = version);
    }

    pub(crate) fn note_unfinished(&self, versions: RangeInclusive<u64>) {
        self.published.borrow_mut().unfinished.push(versions);
    }

    pub(crate) fn note_finished(&self, is_finished: impl Fn(u64) -> bool, is_clean: bool) {
        self.update_published(|published| {
            published.unfinished.retain(|it| !is_finished(*it.end()));
            published.has_leftovers |= !is_clean;
        });
    }

    pub(crate) fn last_unfinished(&self) -> Option<u64> {
        self.published
            .borrow()
            .unfinished
            .last()
            .map(|it| *it.end())
    }

    pub(crate) async fn until_finished(&self, version: u64) {
        (self
            .changed
            .until(|| self.published.borrow().is_finished(version)))
        .await;
    }

    /// Waits until every shard routes by `version`, and has the directories that it called for.
    pub(super) async fn until_adopted(&self, version: u64) {
        (self
            .changed
            .until(|| self.published.borrow().version >= version))
        .await;
        self.until_finished(version).await;
    }
}
