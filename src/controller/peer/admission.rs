//! Which process is accepted as a member of the cluster.
//!
//! After a restart a process must take part in Raft before it can register. So each handshake
//! carries the state of the sender's directory, and both ends check it against what they know of
//! the member.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Instant;

use super::handshake::answer_handshake;
use super::{Directory, Handshake, Peers, Purpose, Rejection};
use crate::config::HostPort;
use crate::controller::raft::{Applied, EntryId, LeaderId, MemberId, member_id};
use crate::io::{Link, now};
use crate::metadata::{Broker, Image, MetadataVersion};
#[cfg(test)]
use crate::planted::{Bug, is_planted};

/// The last entry that a member has acknowledged to this node.
#[derive(Clone, Copy)]
struct Acknowledged {
    incarnation_id: Option<u64>,
    leader: LeaderId,
    entry: Option<EntryId>,
}

#[derive(Default)]
pub(in crate::controller) struct Admission {
    /// The image from the entries stored at start-up, committed or not, without its topics.
    pub(in crate::controller) stored: Image,
    pub(in crate::controller) applied: OnceCell<Rc<Applied>>,
    stopped_cleanly: bool,
    /// The incarnation that last answered as each member. This map and the next have one entry for
    /// each member of the quorum.
    incarnation_ids: RefCell<BTreeMap<MemberId, Option<u64>>>,
    acknowledged: RefCell<BTreeMap<MemberId, Acknowledged>>,
    /// The longest log that a voter had when this node started, and until when that restricts
    /// votes.
    longest_log: Cell<Option<(EntryId, Option<Instant>)>>,
    /// Why another node has rejected this node's directory.
    pub(in crate::controller) rejection: Cell<Option<Rejection>>,
}

fn checksum(address: &HostPort) -> u32 {
    crc32c::crc32c(address.to_string().as_bytes())
}

impl Admission {
    pub(super) fn new(stored: Image, stopped_cleanly: bool) -> Self {
        let stored = Image {
            version: stored.version,
            metadata_version: stored.metadata_version,
            brokers: stored.brokers,
            removed: stored.removed,
            next_producer_id: stored.next_producer_id,
            ..Image::default()
        };
        Self {
            stored,
            stopped_cleanly,
            ..Self::default()
        }
    }

    fn with_newest<T>(&self, read: impl FnOnce(&Image) -> T) -> T {
        let applied = self.applied.get().map(|it| it.image());
        let applied = applied.filter(|it| it.version >= self.stored.version);
        read(applied.as_deref().unwrap_or(&self.stored))
    }

    pub(super) fn metadata_version(&self) -> MetadataVersion {
        self.with_newest(|image| image.metadata_version)
    }

    fn registration_of(&self, other: &Handshake) -> Option<Broker> {
        let broker = self.with_newest(|image| image.brokers.get(&other.node()).cloned());
        broker.filter(|it| it.member() == other.member)
    }

    /// Whether this node knows of a later registration of `other` than `other`'s directory does.
    pub(super) fn is_ahead_of(&self, other: &Handshake) -> bool {
        let both = self.registration_of(other).zip(other.directory.as_ref());
        self.metadata_version() >= MetadataVersion::V2
            && both.is_some_and(|(broker, it)| {
                !broker.matches_directory(it.broker_epoch, it.registration_id)
            })
    }

    /// Whether `other` has registered later than this node knows.
    fn is_behind(&self, other: &Handshake) -> bool {
        let epoch = other.directory.as_ref().and_then(|it| it.broker_epoch);
        self.with_newest(|image| {
            epoch > image.brokers.get(&other.node()).map(|it| it.broker_epoch)
                && !image.removed.contains_key(&other.node())
        })
    }

    pub(super) fn note_answer(&self, answer: &Handshake) {
        (self.incarnation_ids.borrow_mut()).insert(answer.member, answer.incarnation_id);
    }

    pub(super) fn retain(&self, is_member: impl Fn(&MemberId) -> bool) {
        self.incarnation_ids
            .borrow_mut()
            .retain(|id, _| is_member(id));
        self.acknowledged.borrow_mut().retain(|id, _| is_member(id));
    }
}

impl Peers {
    pub(in crate::controller) fn member(&self) -> MemberId {
        member_id(self.settings.node_id, self.file.identity().directory_id)
    }

    pub(in crate::controller) fn is_copy(&self) -> bool {
        #[cfg(test)]
        if is_planted(Bug::TrustCopiedFiles) {
            return false;
        }
        self.file.superblock.is_copy()
    }

    /// A node on a copied directory may be of any age, so it cannot declare an original out of date.
    pub(super) fn may_be_rejected_by(&self, other_is_copy: bool) -> bool {
        self.is_copy() || !other_is_copy
    }

    pub(super) fn is_sole_voter(&self) -> bool {
        self.file.membership().voter_ids().eq([self.member()])
    }

    pub(in crate::controller) fn directory(&self) -> Directory {
        let (superblock, admission) = (self.file.superblock.get(), &self.admission);
        let (vote, last_entry) = self.file.position();
        let own = admission.stored.brokers.get(&self.settings.node_id);
        Directory {
            broker_epoch: superblock.broker_epoch,
            registration_id: superblock.registration_id,
            vote,
            last_entry,
            stopped_cleanly: admission.stopped_cleanly && !self.is_copy(),
            is_copy: self.is_copy(),
            is_sole_voter: self.is_sole_voter(),
            was_active: own.is_some_and(Broker::is_active),
            address: self.own_address(),
            seeds: self.settings.seeds.iter().map(checksum).collect(),
        }
    }

    pub(super) fn handshake(&self, purpose: Purpose) -> Handshake {
        Handshake {
            cluster: self.file.identity().cluster,
            member: self.member(),
            purpose,
            incarnation_id: Some(self.incarnation_id),
            directory: Some(self.directory()),
            rejection: None,
        }
    }

    fn has_other_seeds(&self, other: &Directory) -> bool {
        let mut own = self
            .settings
            .seeds
            .iter()
            .cloned()
            .chain(self.own_address());
        !other.seeds.is_empty()
            && !own.any(|it| other.seeds.contains(&checksum(&it)) || other.address == Some(it))
    }

    /// Checks the handshake of a node that has this cluster's id.
    pub(super) fn check_peer(&self, other: &Handshake) -> Option<Rejection> {
        let (directory, admission) = (other.directory.as_ref()?, &self.admission);
        let registered = admission.registration_of(other);
        #[cfg(test)]
        if is_planted(Bug::AcceptAnyIncarnation) {
            return None;
        }
        if other.incarnation_id == Some(self.incarnation_id) {
            return None;
        }
        let has_moved =
            (registered.as_ref()).is_some_and(|it| it.peer_address != directory.address);
        if has_moved && self.has_other_seeds(directory) {
            return Some(Rejection::OtherSeeds);
        }
        #[cfg(test)]
        if is_planted(Bug::TrustOldCopy) {
            return None;
        }
        // A registered process has passed these checks already, unless it had no other voter to
        // check it.
        if directory.registration_id.is_none() && !directory.is_sole_voter {
            return None;
        }
        if admission.is_ahead_of(other) {
            return Some(Rejection::StaleEpoch);
        }
        let acknowledged = *admission.acknowledged.borrow().get(&other.member)?;
        // A later leader may have made it truncate those entries.
        (acknowledged.incarnation_id != other.incarnation_id
            && directory.vote <= Some(acknowledged.leader)
            && directory.last_entry < acknowledged.entry)
            .then_some(Rejection::LostEntries)
    }

    /// Answers a caller's handshake, and returns it if the connection is admitted.
    pub(crate) async fn accept(&self, link: &dyn Link) -> io::Result<Option<Handshake>> {
        let seeds = self.settings.seeds.clone();
        let answer = |other: Option<&Handshake>| {
            let own = self.handshake(Purpose::Introduction { seeds });
            let rejection = other
                .filter(|it| own.admits(it))
                .and_then(|it| self.check_peer(it));
            Handshake { rejection, ..own }
        };
        let version = self.admission.metadata_version();
        let (other, own) = answer_handshake(link, (version, self.timing), answer).await?;
        if own.admits(&other) && self.is_sole_voter() {
            // A sole voter has every entry, unless it is a copy from before the others became
            // voters.
            let is_authoritative =
                |it: &Directory| !self.has_other_seeds(it) && self.may_be_rejected_by(it.is_copy);
            if self.admission.is_behind(&other)
                && other.directory.as_ref().is_some_and(is_authoritative)
            {
                self.admission.rejection.set(Some(Rejection::LostEntries));
            }
            if self.admission.rejection.get().is_some() {
                return Ok(None);
            }
        }
        if let Some(why) = own.rejection {
            tracing::debug!(
                node = other.node().0,
                ?why,
                "rejecting a connection from another node"
            );
            return Ok(None);
        }
        let is_call = matches!(other.purpose, Purpose::Calls { .. });
        if is_call && own.admits(&other) && self.has_running_duplicate(&other).await {
            return Ok(None);
        }
        self.note_caller(&other);
        Ok(own.admits(&other).then_some(other))
    }

    /// A node whose only seed is itself has no other way to find its cluster again.
    pub(in crate::controller) fn note_caller(&self, other: &Handshake) {
        let is_looking = self.file.superblock.get().registration_id.is_some();
        if let Purpose::Calls { from } = &other.purpose
            && is_looking
            && other.incarnation_id != Some(self.incarnation_id)
            && (self.file.identity().cluster.is_none() || self.is_of_this_cluster(other))
            && !(other.directory.as_ref()).is_some_and(|it| self.has_other_seeds(it))
        {
            self.claimed_by.update(|known| other.cluster.or(known));
            self.hint.replace(from.clone());
        }
    }

    /// Whether the caller runs on a copied directory while the original answers at the registered
    /// address.
    async fn has_running_duplicate(&self, other: &Handshake) -> bool {
        #[cfg(test)]
        if is_planted(Bug::AcceptAnyIncarnation) {
            return false;
        }
        let is_registered =
            (other.directory.as_ref()).is_none_or(|it| it.registration_id.is_none());
        let registered = self.admission.registration_of(other);
        let Some(broker) = registered.filter(|it| !other.is_from(it) && !is_registered) else {
            return false;
        };
        let Some(address) = &broker.peer_address else {
            return false;
        };
        let answer = self.introduce(address).await;
        answer
            .is_ok_and(|it| it.member == other.member && it.incarnation_id != other.incarnation_id)
    }

    pub(in crate::controller) fn acknowledged_by(
        &self,
        member: MemberId,
        leader: LeaderId,
    ) -> Option<EntryId> {
        let acknowledged = *self.admission.acknowledged.borrow().get(&member)?;
        acknowledged.entry.filter(|_| acknowledged.leader == leader)
    }

    pub(in crate::controller) fn note_acknowledged(
        &self,
        member: MemberId,
        leader: LeaderId,
        entry: Option<EntryId>,
    ) {
        let admission = &self.admission;
        let acknowledged = Acknowledged {
            incarnation_id: admission
                .incarnation_ids
                .borrow()
                .get(&member)
                .copied()
                .flatten(),
            leader,
            entry: entry.max(self.acknowledged_by(member, leader)),
        };
        admission
            .acknowledged
            .borrow_mut()
            .insert(member, acknowledged);
    }

    /// For a grace period, this node votes for no candidate with a shorter log: if its disk has
    /// lost acknowledged entries, they are in the longest log. On a copied directory the
    /// restriction never expires.
    pub(super) fn note_longest_log(&self, last_entry: Option<EntryId>) {
        let until = (!self.is_copy()).then(|| now() + self.timing.grace());
        (self.admission.longest_log).set(last_entry.map(|entry| (entry, until)));
    }

    pub(in crate::controller) fn may_lead(&self, last_entry: Option<EntryId>) -> bool {
        (self.admission.longest_log.get()).is_none_or(|(longest, until)| {
            last_entry >= Some(longest) || until.is_some_and(|it| now() > it)
        })
    }
}
