//! The checks that a restarted node makes with the others before it votes again.
//!
//! The node's directory may be an old copy, which looks valid by itself. If another node can prove
//! that, this node becomes a new member. Otherwise it still refuses to vote for a shorter log than
//! it has seen.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use futures_util::future::{join, join_all};

use super::{Directory, Handshake, Peers, Rejection};
use crate::config::HostPort;
use crate::controller::raft::{MemberId, Membership, node_of};
use crate::io::{now, sleep};
use crate::log::superblock::Superblock;
#[cfg(test)]
use crate::planted::{Bug, is_planted};
use crate::wire::{BrokerId, Uuid};

/// If the voters that start were rolled back, an absent voter has entries of the following terms,
/// which Raft would confuse with the new ones. The count is random, since the absent voter may have
/// skipped terms too.
const TERMS_SKIPPED_MIN: u64 = 1000;
const TERMS_SKIPPED_SPREAD: u64 = 1 << 20;

/// The result of one round of introductions.
#[derive(Default)]
struct PeerPoll {
    /// A registered node has answered, so the quorum has not been down all at once.
    is_running: bool,
    /// The voters that can vote, this one included.
    present: BTreeMap<MemberId, Directory>,
    /// The node ids that have answered, with whatever directory.
    answered: BTreeSet<BrokerId>,
    /// The voters that are not copies, and never had the registration that this node has stored for
    /// them.
    behind: BTreeSet<MemberId>,
}

impl PeerPoll {
    fn originals(&self) -> usize {
        self.present.values().filter(|it| !it.is_copy).count()
    }

    /// Whether all present voters but one were inactive while the cluster kept running, and that
    /// one crashed, so it cannot prove that its disk has everything committed since.
    fn depends_on_one_disk(&self) -> bool {
        let mut active = self.present.values().filter(|it| it.was_active);
        self.present.len() > 1
            && active.next().is_some_and(|it| !it.stopped_cleanly)
            && active.next().is_none()
    }
}

impl Peers {
    pub(super) async fn rejoin(&self, cluster: Uuid, membership: &Membership) -> io::Result<()> {
        let voters = BTreeSet::from_iter(membership.voter_ids());
        let nodes = BTreeSet::from_iter(voters.iter().copied().map(node_of));
        let is_alone = membership.nodes().count() <= 1;
        let (mut majority_since, mut next_warning) = (None, now() + self.timing.timeout);
        loop {
            let members = membership
                .nodes()
                .filter_map(|(id, _)| self.address_of(*id));
            let mut others = BTreeSet::from_iter(members.chain(self.hint.borrow().clone()));
            others.retain(|it| !self.settings.seeds.contains(it) && !is_alone);
            let ask = async |it: &HostPort| (it.clone(), self.introduce(it).await);
            let (mut answers, more) =
                join(self.ask_seeds(), join_all(others.iter().map(ask))).await;
            self.check_cluster(cluster, is_alone, &answers)?;
            let have_seeds_answered = answers.iter().all(|(_, it)| it.is_ok());
            answers.extend(more);
            let answers = answers
                .into_iter()
                .filter_map(|(at, it)| Some((at, it.ok()?)));
            let poll = self.summarize_poll(&voters, answers)?;
            if let Some(why) = self.admission.rejection.get() {
                return self.rejoin_as_new_member(why).await;
            }
            if self.is_copy() && poll.behind.len() > voters.len() / 2 {
                return Err(io::Error::other(format!(
                    "{:?} has run in a copy of the cluster. Put this node's own directory back, or start it with an empty one",
                    self.settings.data_dir
                )));
            }
            let has_majority = poll.present.len() > voters.len() / 2;
            let since =
                *majority_since.insert(majority_since.filter(|_| has_majority).unwrap_or(now()));
            let has_waited = now() > since + self.timing.grace();
            #[cfg(test)]
            if is_planted(Bug::VoteAtOnce) {
                return Ok(());
            }
            let have_all_answered = poll.answered.is_superset(&nodes);
            let may_proceed = match (self.is_copy(), self.is_sole_voter()) {
                // The cluster may have grown since. Then its nodes are among the seeds, or call.
                (true, true) => {
                    self.settings.seeds.is_empty() || (have_seeds_answered && has_waited)
                }
                (true, false) => have_all_answered || poll.originals() > voters.len() / 2,
                (false, _) => {
                    have_all_answered
                        || poll.is_running
                        || (has_waited && !poll.depends_on_one_disk())
                }
            };
            if may_proceed {
                if !have_all_answered && !poll.is_running && voters.contains(&self.member()) {
                    let count = TERMS_SKIPPED_MIN + self.incarnation_id % TERMS_SKIPPED_SPREAD;
                    self.file.skip_terms(self.member(), count).await?;
                }
                let logs = poll.present.values().map(|it| it.last_entry);
                self.note_longest_log(logs.max().flatten());
                return Ok(());
            }
            if now() >= next_warning {
                let absent = Vec::from_iter(nodes.difference(&poll.answered));
                let why = match (has_majority, poll.depends_on_one_disk()) {
                    (false, _) => "waiting for a quorum: most of the voters must be running",
                    _ if self.is_copy() => {
                        "waiting for the other voters and seeds: this directory is a copy, and may be old. \
                        A voter whose disk is lost can start on an empty directory. If the others cannot be started, run \
                         `ringmill cluster recover` on the most recent directory"
                    }
                    (true, false) => "waiting briefly for the other voters to start",
                    (true, true) => {
                        "waiting for another voter: of the running voters, only one can have the \
                         newest metadata, and it did not stop cleanly. If no other voter can be started, run \
                         `ringmill cluster recover` on that one"
                    }
                };
                tracing::warn!(?absent, "{why}");
                next_warning = now() + self.timing.request_timeout();
            }
            sleep(self.timing.retry_pause()).await;
        }
    }

    fn summarize_poll(
        &self,
        voters: &BTreeSet<MemberId>,
        answers: impl Iterator<Item = (HostPort, Handshake)>,
    ) -> io::Result<PeerPoll> {
        let (own, mut poll) = (self.member(), PeerPoll::default());
        poll.answered.insert(node_of(own));
        poll.present
            .extend(voters.contains(&own).then(|| (own, self.directory())));
        for (address, answer) in
            answers.filter(|(_, it)| it.incarnation_id != Some(self.incarnation_id))
        {
            let is_ours = self.is_of_this_cluster(&answer);
            #[cfg(test)]
            let own = if is_planted(Bug::AcceptAnyIncarnation) {
                0
            } else {
                own
            };
            if is_ours && answer.node() == node_of(own) {
                return Err(io::Error::other(format!(
                    "node {} is already running, at {address}, so {:?} is a copy. To make it a \
                     cluster of its own, run `ringmill cluster recover`",
                    answer.node(),
                    self.settings.data_dir
                )));
            }
            let rejections = [
                answer.rejection,
                self.check_peer(&answer).filter(|_| is_ours),
            ];
            if rejections.contains(&Some(Rejection::OtherSeeds)) {
                continue;
            }
            poll.answered.insert(answer.node());
            if is_ours
                && voters.contains(&answer.member)
                && !answer.is_copy()
                && self.admission.is_ahead_of(&answer)
            {
                poll.behind.insert(answer.member);
            }
            if is_ours && rejections[1].is_none() {
                // A node of version 1 sends no directory state, and would not wait for this one.
                let directory = answer.directory.unwrap_or_default();
                poll.is_running |= directory.registration_id.is_none();
                (poll.present).extend(
                    voters
                        .contains(&answer.member)
                        .then_some((answer.member, directory)),
                );
            }
        }
        Ok(poll)
    }

    /// Stops a sole voter that has been found to be an old copy. Its next start waits for the others.
    pub(in crate::controller) async fn check_sole_voter(&self) -> io::Result<()> {
        if self.admission.rejection.get().is_none() || !self.is_sole_voter() {
            return Ok(());
        }
        self.file.superblock.mark_as_copy().await?;
        Err(io::Error::other(format!(
            "{:?} is an old copy, in which no other node votes. Put the newest directory back. If that is \
             lost and the cluster has other voters by now, start with an empty one. Otherwise run \
             `ringmill cluster recover` on the most recent directory that is left",
            self.settings.data_dir
        )))
    }

    async fn rejoin_as_new_member(&self, why: Rejection) -> io::Result<()> {
        self.check_sole_voter().await?;
        let dir = &self.settings.data_dir;
        tracing::warn!(
            ?dir,
            ?why,
            "this is an old copy of the directory. The node joins as a new member and catches up from the others"
        );
        if why == Rejection::LostEntries {
            // The copy is from the last incarnation, so its broker epoch would pass the check.
            let registration_id = Some(self.incarnation_id);
            let forget = |it: &mut Superblock| {
                (it.broker_epoch, it.registration_id) = (None, registration_id)
            };
            self.file.superblock.update(forget).await?;
        }
        self.file.become_new_member().await?;
        self.admission.rejection.set(None);
        Ok(())
    }
}
