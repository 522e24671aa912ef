//! Decisions about tiered partitions and the cluster's object storage. No I/O.

use std::sync::Arc;

use super::delta::MetadataDelta;
use crate::config::Overrides;
use crate::controller::{ApiError, RemoteCommit, require_v2};
use crate::log::LogId;
use crate::log::remote::RemoteLog;
use crate::metadata::Topic;
use crate::metadata::record::Record;
use crate::replica::{PartitionRegistration, RemoteChange};
use crate::wire::{BrokerId, ErrorCode};

impl MetadataDelta<'_> {
    /// False if the leader has been replaced, or the change is not based on the remote log as it is.
    pub(in crate::controller) fn commit_remote(
        &mut self,
        RemoteCommit {
            id,
            leader_epoch,
            change,
        }: RemoteCommit,
    ) -> bool {
        let Some(current) = self
            .image
            .partition(id)
            .filter(|it| it.leader_epoch == leader_epoch && self.has_tagged_fields())
        else {
            return false;
        };
        let known = current.remote.as_deref();
        let (mut after, start) = match change {
            RemoteChange::AdvanceStart(start) => (current.remote.clone(), Some(start)),
            RemoteChange::Replace {
                before,
                after,
                generation,
            } => {
                // DeleteRecords may have moved the start meanwhile, which stays.
                let identity = |it: &RemoteLog| (it.index, it.end);
                let is_collected = generation + 1 < self.image.remote.generation;

                if known.map(identity) != before.as_deref().map(identity)
                    || is_collected
                    || (after.is_none() && self.is_tiered(id))
                {
                    return false;
                }
                (after, known.map(|it| it.start))
            }
        };
        if let Some((after, start)) = after.as_mut().zip(start) {
            Arc::make_mut(after).advance_start(start);
        }
        if after != current.remote {
            // The partition epoch stays, so that no AlterPartition request is made void.
            let registration = PartitionRegistration {
                remote: after,
                ..current.clone()
            };
            self.record(Record::PartitionSet(id, registration));
        }
        true
    }

    /// Until the owner's next epoch, `node` no longer shows that this cluster is the original.
    pub(super) fn note_move(&mut self, node: BrokerId) {
        if self.image.remote.unmoved_nodes.contains(&node) {
            let mut metadata = self.image.remote.clone();
            Arc::make_mut(&mut metadata).unmoved_nodes.remove(&node);
            self.record(Record::RemoteStorageSet(metadata));
        }
    }

    /// A leader may have other defaults, and must not delete a remote log on those alone.
    fn is_tiered(&self, id: LogId) -> bool {
        !self
            .image
            .layers(self.settings)
            .in_force(&self.image.topics[&id.topic].overrides)
            .is_ok_and(|it| !it.remote_storage)
    }

    /// For a topic that is to have `overrides`. `before` is `None` for a new one.
    pub(super) fn check_tiering(
        &self,
        before: Option<&Topic>,
        overrides: &Overrides,
    ) -> Result<(), ApiError> {
        let layers = self.image.layers(self.settings);
        let (was_on, config) = (
            before.is_some_and(|it| {
                layers
                    .in_force(&it.overrides)
                    .is_ok_and(|it| it.remote_storage)
            }),
            layers.topic_config(overrides)?,
        );
        let fault = match (was_on, config.remote_storage) {
            (false, true) if before.is_some_and(Topic::is_internal) => {
                "An internal topic cannot be tiered. Restore points have the groups' offsets anyway."
            }
            (false, true)
                if self.settings.remote_url.is_none()
                    && overrides.contains_key("remote.storage.enable") =>
            {
                "remote.storage.enable needs remote.storage.url on every node."
            }
            (true, false)
                if !config.remote_delete_on_disable
                    && before.is_some_and(|it| !it.is_internal()) =>
            {
                "Turning remote.storage.enable off deletes the records that only the store has. To do that, also set remote.log.delete.on.disable=true. To keep them and upload no more, set remote.log.copy.disable=true instead."
            }
            (false, true) => return require_v2(self.image.metadata_version),
            _ => return Ok(()),
        };
        Err(ApiError::new(ErrorCode::INVALID_CONFIG, fault))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use crate::metadata::{Broker, Image, MetadataVersion};
    use crate::wire::{LeaderEpoch, Offset, Uuid};

    #[test]
    fn a_node_has_moved_if_an_address_that_names_its_machine_has_changed() {
        let node = |(address, peer_address): (&str, Option<&str>)| Broker {
            address: address.parse().unwrap(),
            peer_address: peer_address.map(|it| it.parse().unwrap()),
            ..Broker::default()
        };
        for (old, new, has_moved) in [
            (("a:1", Some("a:2")), ("b:1", Some("a:2")), false),
            (("a:1", Some("a:2")), ("a:1", Some("b:2")), true),
            (("a:1", None), ("a:3", None), false),
            (("a:1", None), ("b:1", None), true),
            (("a:1", None), ("a:1", Some("a:2")), false),
            (("localhost:1", None), ("a:1", None), false),
            (("0.0.0.0:1", None), ("a:1", None), false),
        ] {
            assert_eq!(
                node(new).has_moved_from(&node(old)),
                has_moved,
                "{old:?} {new:?}"
            );
        }
    }

    #[test]
    fn an_upload_counts_only_from_the_leader_on_the_current_log_and_in_time() {
        let log = |start, end| {
            Some(Arc::new(RemoteLog {
                end: Offset(end),
                ..RemoteLog::empty(Offset(start))
            }))
        };
        let (id, mut image) = (
            LogId {
                topic: Uuid::ZERO,
                partition: 0,
            },
            Image {
                metadata_version: MetadataVersion::V2,
                ..Image::default()
            },
        );
        let registration = PartitionRegistration {
            leader_epoch: LeaderEpoch(3),
            remote: log(4, 10),
            ..PartitionRegistration::new(vec![BrokerId(1)], vec![BrokerId(1)])
        };
        image.apply(&Record::TopicSet(Arc::new(Topic {
            id: id.topic,
            name: "t".into(),
            overrides: Overrides::new(),
            partitions: vec![registration],
        })));
        Arc::make_mut(&mut image.remote).generation = 7;
        let (settings, sessions) = (Settings::default(), Default::default());
        for (epoch, end_before, generation, is_taken) in [
            (3, 10, 6, true),
            (2, 10, 7, false),
            (3, 9, 7, false),
            (3, 10, 5, false),
        ] {
            let mut delta = MetadataDelta::new(Arc::new(image.clone()), &settings, &sessions);
            let change = RemoteChange::Replace {
                before: log(0, end_before),
                after: log(0, 20),
                generation,
            };
            assert_eq!(
                delta.commit_remote(RemoteCommit {
                    id,
                    leader_epoch: LeaderEpoch(epoch),
                    change
                }),
                is_taken
            );
            assert_eq!(
                delta.image.partition(id).unwrap().remote,
                log(4, if is_taken { 20 } else { 10 })
            );
        }
    }
}
