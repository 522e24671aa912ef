//! The stored states of a share group's partitions, and the fencing of their writers.

use std::collections::BTreeMap;

use crate::codec::codec;
use crate::coordinator::group::context::OperationContext;
use crate::coordinator::group::progress::ConsumeRate;
use crate::coordinator::group::record::GroupRecord;
use crate::coordinator::share::SavedState;
use crate::log::LogId;
use crate::wire::{ErrorCode, LeaderEpoch, Offset, Uuid};

const STATE_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::coordinator::group) struct StoredShare {
    /// Random, and new with each load and reset. Only a writer that has it is heard.
    token: u64,
    /// Rises with each write under one token, so that a late one is refused.
    sequence: u64,
    /// The highest that has loaded it.
    leader_epoch: LeaderEpoch,
    /// How many partitions the topic had when the group began to read it.
    first_partition_count: u32,
    /// `None` until the leader has chosen where to start.
    pub(in crate::coordinator::group) state: Option<SavedState>,
}

/// The right to write a share partition's state, until another leader or an operator takes it.
pub(crate) struct ShareLease {
    pub(crate) token: u64,
    pub(crate) state: Option<SavedState>,
    /// The partition is younger than the group's subscription, so all its records are for the group.
    pub(crate) was_added: bool,
    /// About how many members have the partition.
    pub(crate) member_count: u32,
}

codec! {
    struct StoredShare { token, sequence, leader_epoch, first_partition_count, state }
    struct ShareLease { token, state, was_added, member_count }
}

impl StoredShare {
    pub(in crate::coordinator::group) fn restored(
        state: SavedState,
        partition_count: usize,
    ) -> Self {
        Self {
            state: Some(state),
            first_partition_count: partition_count as u32,
            ..Self::default()
        }
    }

    fn size_in_memory(&self) -> usize {
        STATE_BYTES + self.state.as_ref().map_or(0, SavedState::size_in_memory)
    }
}

#[derive(Default)]
pub(in crate::coordinator::group) struct ShareStates {
    by_partition: BTreeMap<LogId, StoredShare>,
    pub(in crate::coordinator::group) size_in_memory: usize,
    pub(in crate::coordinator::group) rate: ConsumeRate,
}

impl ShareStates {
    pub(in crate::coordinator::group) fn apply(&mut self, id: LogId, stored: Option<StoredShare>) {
        self.size_in_memory += stored.as_ref().map_or(0, StoredShare::size_in_memory);
        let old = match stored {
            Some(stored) => self.by_partition.insert(id, stored),
            None => self.by_partition.remove(&id),
        };
        self.size_in_memory -= old.as_ref().map_or(0, StoredShare::size_in_memory);
    }

    fn set(&mut self, context: &mut OperationContext, id: LogId, stored: Option<StoredShare>) {
        context
            .entries
            .push(GroupRecord::ShareState(id, stored.clone().map(Box::new)));
        self.apply(id, stored);
    }

    pub(in crate::coordinator::group) fn is_empty(&self) -> bool {
        self.by_partition.is_empty()
    }

    pub(in crate::coordinator::group) fn started(
        &self,
    ) -> impl Iterator<Item = (LogId, &SavedState)> {
        self.by_partition
            .iter()
            .filter_map(|(id, it)| Some((*id, it.state.as_ref()?)))
    }

    /// What is stored, or else what a new entry starts from, with a new token.
    fn take_over(&self, context: &OperationContext, id: LogId) -> Result<StoredShare, ErrorCode> {
        let topic = context
            .env
            .image
            .topics
            .get(&id.topic)
            .filter(|it| it.has_partition(id.partition));
        let partition_count = topic
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?
            .partitions
            .len() as u32;
        let stored = match self.by_partition.get(&id) {
            Some(stored) => stored.clone(),
            None if context.room.offsets < STATE_BYTES => {
                tracing::warn!(
                    group = context.group_id,
                    "refusing a share partition: the memory for groups is used up (--memory)"
                );
                return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
            }
            None => {
                let sibling = self
                    .by_partition
                    .range(LogId { partition: 0, ..id }..)
                    .next()
                    .filter(|it| it.0.topic == id.topic);
                StoredShare {
                    first_partition_count: sibling
                        .map_or(partition_count, |it| it.1.first_partition_count),
                    ..StoredShare::default()
                }
            }
        };
        Ok(StoredShare {
            token: (context.env.random)(),
            sequence: 0,
            ..stored
        })
    }

    pub(super) fn load(
        &mut self,
        context: &mut OperationContext,
        id: LogId,
        leader_epoch: LeaderEpoch,
    ) -> Result<ShareLease, ErrorCode> {
        let stored = self.take_over(context, id)?;
        if leader_epoch < stored.leader_epoch {
            return Err(ErrorCode::FENCED_LEADER_EPOCH);
        }
        let lease = ShareLease {
            token: stored.token,
            state: stored.state.clone(),
            member_count: 0,
            was_added: id.partition as u32 >= stored.first_partition_count,
        };
        self.set(
            context,
            id,
            Some(StoredShare {
                leader_epoch,
                ..stored
            }),
        );
        Ok(lease)
    }

    /// A retry has the same `sequence` and `state`.
    pub(super) fn write(
        &mut self,
        context: &mut OperationContext,
        id: LogId,
        (token, sequence): (u64, u64),
        state: SavedState,
    ) -> Result<(), ErrorCode> {
        let old = self
            .by_partition
            .get(&id)
            .filter(|it| it.token == token && it.sequence <= sequence);
        let old = old.ok_or(ErrorCode::FENCED_STATE_EPOCH)?;
        // Never refused for memory: settling records is what frees it, and leaders bound their states.
        let advance = old
            .state
            .as_ref()
            .map_or(0, |it| state.position() - it.position());
        let stored = StoredShare {
            sequence,
            state: Some(state),
            ..*old
        };
        self.rate.note_commit(context.env.now_ms, advance);
        self.set(context, id, Some(stored));
        Ok(())
    }

    pub(super) fn reset(
        &mut self,
        context: &mut OperationContext,
        id: LogId,
        start: Offset,
    ) -> Result<(), ErrorCode> {
        let stored = StoredShare {
            state: Some(SavedState::starting_at(start)),
            ..self.take_over(context, id)?
        };
        self.set(context, id, Some(stored));
        Ok(())
    }

    /// True if there was anything to delete.
    pub(in crate::coordinator::group) fn delete_if(
        &mut self,
        context: &mut OperationContext,
        is_chosen: impl Fn(Uuid) -> bool,
    ) -> bool {
        let ids = Vec::from_iter(
            self.by_partition
                .keys()
                .copied()
                .filter(|it| is_chosen(it.topic)),
        );
        ids.iter().for_each(|id| self.set(context, *id, None));
        !ids.is_empty()
    }
}
