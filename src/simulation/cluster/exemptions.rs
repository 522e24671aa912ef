//! Every case in which a check is skipped or a fault is weakened. They are counted, so that none
//! can grow to cover more than it was meant for.

use std::cell::RefCell;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exemption {
    /// Two copies of a `written` topic were lost before the first was back in the ISR. Checks
    /// resume once all replicas agree.
    TwoUnsyncedCopiesLost,
    /// The sole replica's disk was wiped, and an operator elected it anyway.
    SoleReplicaLost,
    /// The fault would have taken records of a sole replica, which nothing can bring back. So a
    /// milder one took its place.
    SoleReplicaSpared,
    /// A replica that could be elected is short, on a faulty disk, and has been found damaged.
    DamageNotYetReported,
    /// A volume is rolled back to a snapshot while another voter lacks some of the metadata. So all
    /// voters are started: those two alone could not be told from a healthy majority.
    RolledBackWithAllVoters,
}

thread_local! {
    static IN_THIS_SEED: RefCell<Vec<Exemption>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn exempt(exemption: Exemption) {
    tracing::info!(?exemption, "an exemption applies");
    IN_THIS_SEED
        .with_borrow_mut(|all| all.extend((!all.contains(&exemption)).then_some(exemption)));
}

/// How many seeds have used each exemption.
#[derive(Debug, Default)]
pub(super) struct ExemptionCounts {
    seeds: usize,
    exemptions: BTreeMap<Exemption, usize>,
}

impl ExemptionCounts {
    pub(super) fn end_seed(&mut self) {
        self.seeds += 1;
        (IN_THIS_SEED.take().into_iter())
            .for_each(|it| *self.exemptions.entry(it).or_default() += 1);
    }

    pub(super) fn check(&self) {
        println!("{self:?}");
        for (exemption, seeds) in &self.exemptions {
            assert!(
                *seeds <= 3 + self.seeds / 8,
                "{exemption:?} applies to too many seeds: {self:?}"
            );
        }
    }
}
