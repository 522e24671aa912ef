//! The metadata image as openraft's state machine. Start-up replays the log onto the last snapshot.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};

use super::file::Item;
use super::formats::{Entry, EntryId, Snapshot};
use super::{MetadataFile, Types};
use crate::io::{Event, yield_now};
use crate::metadata::Image;

pub(in crate::controller) struct Applied {
    pub(in crate::controller) file: Rc<MetadataFile>,
    /// An image never changes once it is shared, so the state is its own snapshot.
    state: RefCell<Snapshot>,
    pub(in crate::controller) changed: Event,
}

impl Applied {
    pub(in crate::controller) fn new(file: Rc<MetadataFile>) -> Rc<Self> {
        let state = file.contents().snapshot.clone().unwrap_or(Snapshot {
            meta: Default::default(),
            snapshot: Arc::default(),
        });
        Rc::new(Self {
            file,
            state: RefCell::new(state),
            changed: Event::default(),
        })
    }

    pub(in crate::controller) fn image(&self) -> Arc<Image> {
        self.state.borrow().snapshot.clone()
    }

    /// Whether a log with this entry conflicts with the log that was applied here.
    pub(super) fn contradicts(&self, entry: EntryId) -> bool {
        self.state.borrow().meta.last_log_id.is_some_and(|last| {
            (entry.index == last.index && entry != last)
                || (entry.index < last.index && entry.leader_id > last.leader_id)
                || (entry.index > last.index && entry.leader_id < last.leader_id)
        })
    }

    /// True if the entry changed the image.
    async fn apply(&self, Entry { log_id, payload }: Entry) -> bool {
        let mut next = self.state.borrow().clone();
        let mut took_effect = false;
        next.meta.last_log_id = Some(log_id);
        match payload {
            EntryPayload::Normal(batch) => {
                took_effect = batch.apply_in_steps(&mut next.snapshot, yield_now).await;
            }
            EntryPayload::Membership(membership) => {
                next.meta.last_membership = StoredMembership::new(Some(log_id), membership);
            }
            EntryPayload::Blank => {}
        }
        self.state.replace(next);
        took_effect
    }
}

pub(in crate::controller) struct StateMachine(pub(super) Rc<Applied>);

pub(in crate::controller) struct SnapshotWriter(Rc<MetadataFile>, Snapshot);

impl RaftSnapshotBuilder<Types> for SnapshotWriter {
    type SnapshotData = Arc<Image>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let Self(file, snapshot) = &*self;
        // The leader may have sent a newer one meanwhile.
        let stored = (file.contents().snapshot.as_ref()).map(|it| it.meta.last_log_id);
        if stored < Some(snapshot.meta.last_log_id) {
            file.store([Item::Snapshot(snapshot.clone())]).await?;
        }
        Ok(snapshot.clone())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Arc<Image>;
    type SnapshotBuilder = SnapshotWriter;

    async fn applied_state(&mut self) -> io::Result<(Option<EntryId>, StoredMembershipOf<Types>)> {
        let meta = self.0.state.borrow().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        while let Some((entry, responder)) = entries.next().await.transpose()? {
            let took_effect = self.0.apply(entry).await;
            if let Some(responder) = responder {
                responder.send(took_effect);
            }
        }
        self.0.changed.notify();
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotWriter {
        SnapshotWriter(self.0.file.clone(), self.0.state.borrow().clone())
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        image: Arc<Image>,
    ) -> io::Result<()> {
        let snapshot = Snapshot {
            meta: meta.clone(),
            snapshot: image,
        };
        self.0
            .file
            .store([Item::Snapshot(snapshot.clone())])
            .await?;
        self.0.state.replace(snapshot);
        self.0.changed.notify();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.0.file.contents().snapshot.clone())
    }
}
