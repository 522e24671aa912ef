//! What a node that has run before finds out from the others, before it votes again.
//!
//! Its directory may be an old copy, which looks sound by itself. If another node can show that,
//! this one becomes a new member. If none can, it still helps elect no shorter log than it has seen.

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
use crate::wire::Uuid;

/// If the voters that start have gone back in time, an absent one has entries of the next terms.
/// Raft would take those for the same as the new ones.
/// The count is random, since that one may have skipped terms too.
const TERMS_SKIPPED_MIN: u64 = 1000;
const TERMS_SKIPPED_SPREAD: u64 = 1 << 20;

/// One round of introductions.
#[derive(Default)]
struct Survey {
    /// A registered node has answered, so the quorum has not been down all at once.
    is_running: bool,
    /// The voters that can vote, this one included.
    present: BTreeMap<MemberId, Directory>,
    /// The voters' nodes that have answered, with whatever directory.
    heard: BTreeSet<i32>,
    /// The voters, none of them a copy, that never had the registration which this node has stored for them.
    behind: BTreeSet<MemberId>,
}

impl Survey {
    fn originals(&self) -> usize {
        self.present.values().filter(|it| !it.is_copy).count()
    }

    /// All but one knew that the cluster was going on without them, and that one cannot show
    /// that its disk has all that was committed since.
    fn rests_on_one_disk(&self) -> bool {
        let mut active = self.present.values().filter(|it| it.was_active);
        self.present.len() > 1
            && active.next().is_some_and(|it| !it.stopped_cleanly)
            && active.next().is_none()
    }
}

impl Peers {
    pub(in crate::controller) async fn rejoin(
        &self,
        cluster: Uuid,
        membership: &Membership,
    ) -> io::Result<()> {
        let voters = BTreeSet::from_iter(membership.voter_ids());
        let nodes = BTreeSet::from_iter(voters.iter().copied().map(node_of));
        let is_alone = membership.nodes().count() <= 1;
        let (mut majority_since, mut next_notice) = (None, now() + self.timing.timeout);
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
            let survey = self.survey(&voters, answers)?;
            if let Some(why) = self.admission.rejection.get() {
                return self.give_up_membership(why).await;
            }
            if self.is_copy() && survey.behind.len() > voters.len() / 2 {
                return Err(io::Error::other(format!(
                    "{:?} has run in a copy of the cluster. Put this node's own directory back, or start it with an empty one",
                    self.settings.data_dir
                )));
            }
            let has_majority = survey.present.len() > voters.len() / 2;
            let since =
                *majority_since.insert(majority_since.filter(|_| has_majority).unwrap_or(now()));
            let has_waited = now() > since + self.timing.grace();
            #[cfg(test)]
            if is_planted(Bug::VoteAtOnce) {
                return Ok(());
            }
            let have_all_answered = survey.heard.is_superset(&nodes);
            let may_go_on = match (self.is_copy(), self.is_sole_voter()) {
                // The cluster may have grown since. Then its nodes are among the seeds, or call.
                (true, true) => {
                    self.settings.seeds.is_empty() || (have_seeds_answered && has_waited)
                }
                (true, false) => have_all_answered || survey.originals() > voters.len() / 2,
                (false, _) => {
                    have_all_answered
                        || survey.is_running
                        || (has_waited && !survey.rests_on_one_disk())
                }
            };
            if may_go_on {
                if !have_all_answered && !survey.is_running && voters.contains(&self.member()) {
                    let count = TERMS_SKIPPED_MIN + self.incarnation_id % TERMS_SKIPPED_SPREAD;
                    self.file.skip_terms(self.member(), count).await?;
                }
                let logs = survey.present.values().map(|it| it.last_entry);
                self.note_longest_log(logs.max().flatten());
                return Ok(());
            }
            if now() >= next_notice {
                let absent = Vec::from_iter(nodes.difference(&survey.heard));
                let why = match (has_majority, survey.rests_on_one_disk()) {
                    (false, _) => "waiting for a quorum: most of the voters must be running",
                    _ if self.is_copy() => {
                        "waiting for the other voters and seeds: this directory is a copy, and may be old. \
                        A voter whose disk is lost can start on an empty directory. If they will not come, run \
                        `ringmill cluster recover` on the best directory"
                    }
                    (true, false) => "waiting a moment for the other voters",
                    (true, true) => {
                        "waiting for another voter: only one of those here can have the \
                        newest metadata, and it crashed. If no other will come, run `ringmill cluster recover` on it"
                    }
                };
                tracing::warn!(?absent, "{why}");
                next_notice = now() + self.timing.request_timeout();
            }
            sleep(self.timing.retry_pause()).await;
        }
    }

    fn survey(
        &self,
        voters: &BTreeSet<MemberId>,
        answers: impl Iterator<Item = (HostPort, Handshake)>,
    ) -> io::Result<Survey> {
        let (own, mut survey) = (self.member(), Survey::default());
        survey.heard.insert(node_of(own));
        survey
            .present
            .extend(voters.contains(&own).then(|| (own, self.directory())));
        for (address, answer) in
            answers.filter(|(_, it)| it.incarnation_id != Some(self.incarnation_id))
        {
            let is_ours = self.is_of_this_cluster(&answer);
            #[cfg(test)]
            let own = if is_planted(Bug::ObeyAnyIncarnation) {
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
            let verdicts = [answer.rejection, self.judge(&answer).filter(|_| is_ours)];
            if verdicts.contains(&Some(Rejection::OtherSeeds)) {
                continue;
            }
            survey.heard.insert(answer.node());
            if is_ours
                && voters.contains(&answer.member)
                && !answer.is_copy()
                && self.admission.is_ahead_of(&answer)
            {
                survey.behind.insert(answer.member);
            }
            if is_ours && verdicts[1].is_none() {
                // A node of version 1 tells nothing, and would not wait for this one.
                let directory = answer.directory.unwrap_or_default();
                survey.is_running |= directory.registration_id.is_none();
                (survey.present).extend(
                    voters
                        .contains(&answer.member)
                        .then_some((answer.member, directory)),
                );
            }
        }
        Ok(survey)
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
             `ringmill cluster recover` on the best that is left",
            self.settings.data_dir
        )))
    }

    async fn give_up_membership(&self, why: Rejection) -> io::Result<()> {
        self.check_sole_voter().await?;
        let dir = &self.settings.data_dir;
        tracing::warn!(
            ?dir,
            ?why,
            "this is an old copy of the directory. The node joins as a new member, and is refilled"
        );
        if why == Rejection::LostEntries {
            // The copy is of the last run, so its epoch would pass.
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
