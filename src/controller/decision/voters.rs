//! Which members the quorum should have, and the next step towards that. No I/O.
//!
//! Every registered node replicates the metadata log. There is one voter or three, or more if they
//! bootstrapped the cluster or an operator added them.

use std::collections::{BTreeMap, BTreeSet};

use openraft::ChangeMembers;

use super::sessions::Sessions;
use crate::config::HostPort;
use crate::controller::raft::{MemberId, Membership, node_of};
use crate::metadata::{Broker, Image};
use crate::wire::BrokerId;

const VOTERS_WANTED: usize = 3;

pub(in crate::controller) type Step = ChangeMembers<MemberId, Option<HostPort>>;

/// An active node has the log up to its last change of state, so it is not far behind.
fn wanted_voters(
    image: &Image,
    voters: &BTreeSet<MemberId>,
    dead: &BTreeSet<BrokerId>,
) -> BTreeSet<MemberId> {
    let is_open = image.brokers.values().any(Broker::is_active);
    let successor = |voter: &MemberId| match image.brokers.get(&node_of(*voter)) {
        Some(broker) if broker.votes == Some(false) => None,
        Some(broker) if broker.is_active() => Some(broker.member()),
        Some(_) => Some(*voter),
        // An initial voter that has not registered yet.
        None => (!is_open).then_some(*voter),
    };
    let mut wanted: BTreeSet<_> = voters.iter().filter_map(successor).collect();
    let active = || image.brokers.values().filter(|broker| broker.is_active());
    wanted.extend(
        active()
            .filter(|it| it.votes == Some(true))
            .map(Broker::member),
    );
    let spare = active().filter(|it| it.votes.is_none() && !wanted.contains(&it.member()));
    let missing = VOTERS_WANTED.saturating_sub(wanted.len());
    let spare = Vec::from_iter(spare.map(Broker::member).take(missing));
    // With a second voter and no third, the loss of either would stop both.
    if spare.len() == missing || wanted.is_empty() {
        wanted.extend(spare);
    }
    for broker in dead
        .iter()
        .filter_map(|it| image.brokers.get(it))
        .filter(|it| !it.is_active() && it.votes.is_none())
    {
        let spare = active()
            .find(|it| it.votes.is_none() && !it.is_cordoned && !wanted.contains(&it.member()));
        if let Some(spare) = spare
            && wanted.remove(&broker.member())
        {
            wanted.insert(spare.member());
        }
    }
    wanted
}

pub(in crate::controller) fn next_step(
    image: &Image,
    (sessions, dead): (&Sessions, &BTreeSet<BrokerId>),
    now: &Membership,
) -> Option<Step> {
    let (configs, brokers) = (now.get_joint_config(), image.brokers.values());
    let voters = configs.last()?;
    if configs.len() > 1 {
        return Some(Step::ReplaceAllVoters(voters.clone()));
    }
    let unlisted = brokers.filter(|it| now.get_node(&it.member()) != Some(&it.peer_address));
    let unlisted = BTreeMap::from_iter(unlisted.map(|it| (it.member(), it.peer_address.clone())));
    if !unlisted.is_empty() {
        return Some(Step::SetNodes(unlisted));
    }
    let broker_of = |id: &MemberId| {
        image
            .brokers
            .get(&node_of(*id))
            .filter(|it| it.member() == *id)
    };
    let wanted = wanted_voters(image, voters, dead);
    let up = (wanted.iter().filter_map(broker_of))
        .filter(|broker| broker.is_active() && sessions.is_alive(broker.id));
    if wanted != *voters && up.count() > wanted.len() / 2 {
        return Some(Step::ReplaceAllVoters(wanted));
    }
    let learners = now.non_write_voter_ids();
    let gone = BTreeSet::from_iter(learners.filter(|id| broker_of(id).is_none()));
    (!gone.is_empty()).then_some(Step::RemoveNodes(gone))
}
