//! Every case in which a check stands back, or a fault is made milder. They are counted, so that
//! none can grow to cover what it was not meant for.

use std::cell::RefCell;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Excuse {
    /// Of a `written` topic, before the first was back in sync. Checks resume once all agree.
    TwoUnsyncedCopiesLost,
    /// Its disk was wiped, and an operator elected it all the same.
    SoleReplicaLost,
    /// The fault would have taken records of a sole replica, which nothing can bring back. So a
    /// milder one took its place.
    SoleReplicaSpared,
    /// A replica that could be elected is short, on a ruined disk, and has been found damaged.
    DamageNotYetReported,
    /// A volume is rolled back to a snapshot while another voter lacks some of the metadata. So
    /// all voters are started: those two alone could not be told from a sound majority.
    RolledBackWithAllVoters,
}

thread_local! {
    static IN_THIS_SEED: RefCell<Vec<Excuse>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn excuse(excuse: Excuse) {
    tracing::info!(?excuse, "an excuse");
    IN_THIS_SEED.with_borrow_mut(|all| all.extend((!all.contains(&excuse)).then_some(excuse)));
}

/// How many seeds have made each excuse.
#[derive(Debug, Default)]
pub(super) struct Tally {
    seeds: usize,
    excuses: BTreeMap<Excuse, usize>,
}

impl Tally {
    pub(super) fn end_seed(&mut self) {
        self.seeds += 1;
        (IN_THIS_SEED.take().into_iter()).for_each(|it| *self.excuses.entry(it).or_default() += 1);
    }

    pub(super) fn check(&self) {
        println!("{self:?}");
        for (excuse, seeds) in &self.excuses {
            assert!(
                *seeds <= 3 + self.seeds / 8,
                "{excuse:?} is no exception: {self:?}"
            );
        }
    }
}
