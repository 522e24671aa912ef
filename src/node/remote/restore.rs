//! Turns a restore point into the data directory of a new cluster with one node. No I/O.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Point, PointName};
use crate::controller::recover::{Highest, bootstrap_cluster};
use crate::coordinator::group::{SavedGroup, SavedOffset, batches_for};
use crate::coordinator::partition_of;
use crate::io::StoreAddress;
use crate::log::remote::{RemoteLog, RemoteMetadata};
use crate::log::superblock::Superblock;
use crate::log::{LogId, layout, offline};
use crate::metadata::record::Record;
use crate::metadata::{Image, OFFSETS_TOPIC, Topic};
use crate::replica::Cut;
use crate::wire::{BrokerId, Uuid};

const METADATA_WRITES: u64 = 2;

pub(crate) struct Restored {
    pub(crate) cluster: Uuid,
    /// As the new cluster has it, but for its nodes.
    pub(crate) image: Image,
    pub(crate) group_count: usize,
    /// Relative to the data directory. The node does not start before the last is written.
    pub(crate) files: Vec<(PathBuf, Vec<u8>)>,
}

fn cut_short(remote: &RemoteLog, cut: &Cut) -> RemoteLog {
    if remote.start >= cut.end {
        return RemoteLog::empty(cut.end);
    }
    RemoteLog {
        end: cut.end,
        aborted: [&remote.aborted[..], &cut.open].concat(),
        ..remote.clone()
    }
}

impl Point {
    fn restored_topic(&self, topic: &Topic) -> Topic {
        let mut restored = topic.clone();
        for ((id, _), it) in topic.partitions().zip(&mut restored.partitions) {
            let remote = it
                .remote
                .take()
                .and_then(|remote| match self.cuts.get(&id) {
                    Some(cut) => Some(cut_short(&remote, cut)),
                    None => self
                        .partial
                        .contains(&id.topic)
                        .then(|| RemoteLog::clone(&remote)),
                });
            it.remote = remote.map(|it| {
                Arc::new(RemoteLog {
                    is_catching_up: false,
                    ..it
                })
            });
        }
        restored
    }

    /// By partition of `__consumer_offsets`. No offset is beyond the end of its log.
    fn restored_offsets(
        &self,
        image: &Image,
        partitions: usize,
    ) -> BTreeMap<i32, Vec<(String, SavedGroup)>> {
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        for (
            group,
            SavedGroup {
                offsets,
                share_states,
            },
        ) in &self.offsets
        {
            let within = |it: &SavedOffset| {
                Some(SavedOffset {
                    offset: it.offset.min(image.partition(it.id)?.remote.as_ref()?.end),
                    ..it.clone()
                })
            };
            let offsets = Vec::from_iter(offsets.iter().filter_map(within));
            let share_states = Vec::from_iter(share_states.iter().filter_map(|(id, state)| {
                // A topic that is not tiered comes back empty, and all that it gets is for the group.
                let mut state = state.clone().cut_at(
                    image
                        .partition(*id)?
                        .remote
                        .as_ref()
                        .map_or(crate::wire::Offset::ZERO, |it| it.end),
                );
                state.leader_epoch = None;
                Some((*id, state))
            }));
            if !offsets.is_empty() || !share_states.is_empty() {
                by_partition
                    .entry(partition_of(group, partitions))
                    .or_default()
                    .push((
                        group.clone(),
                        SavedGroup {
                            offsets,
                            share_states,
                        },
                    ));
            }
        }
        by_partition
    }

    /// `address` is where the point was found.
    pub(crate) fn restore(
        &self,
        (name, address): (PointName, StoreAddress),
        node: BrokerId,
        now_ms: i64,
    ) -> Restored {
        let mut image = Image::clone(&self.image);
        for topic in self.image.topics.values() {
            image.apply(&Record::TopicSet(Arc::new(self.restored_topic(topic))));
        }
        let found = RemoteMetadata {
            address: Some(address),
            ..RemoteMetadata::clone(&image.remote)
        };
        image.remote = Arc::new(found.inherited(name.stored_ms.saturating_add(self.history_ms)));
        image.defaults = [(None, self.topic_defaults.clone())].into();
        image.deleted.clear();

        let (mut files, mut group_count) = (Vec::new(), 0);
        if let Some(topic) = image.topic_named(OFFSETS_TOPIC) {
            for (partition, groups) in self.restored_offsets(&image, topic.partitions.len()) {
                group_count += groups.len();
                let (id, dir) = (
                    LogId {
                        topic: topic.id,
                        partition,
                    },
                    layout::partition_dir_name(OFFSETS_TOPIC, partition),
                );
                files.extend(offline::new_log(
                    id,
                    dir.as_ref(),
                    batches_for(&image, groups, now_ms),
                ));
            }
        }
        let (cluster, metadata) = bootstrap_cluster(
            image.clone(),
            (node, 0),
            &Highest::default(),
            METADATA_WRITES,
        );
        let superblock = Superblock {
            metadata_writes: METADATA_WRITES,
            broker_epoch: Some(0),
            accepts_loss: true,
            needs_auth_setting: self.needs_login,
            ..Superblock::default()
        };
        files.insert(0, (layout::SUPERBLOCK_FILE.into(), superblock.encode()));
        files.push((layout::METADATA_FILE.into(), metadata));
        Restored {
            cluster,
            image,
            group_count,
            files,
        }
    }
}
