//! Undoes one safeguard at a time, and checks that the simulation notices.
//!
//! Where a bug needs a rare fault, that fault comes first, so that a few seeds are enough.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::checks::HANDED_OVER;
use super::disk_faults::DiskFault;
use super::faults::Fault;
use super::groups::OFFSET_LOSS;
use super::history::LOSS;
use super::outcomes::ALL_ENDED;
use super::{METADATA_LOSS, Plan, plan, rollback, run};
use crate::io::sim::LostSync;
use crate::log::superblock::RECOVERY_ADVICE;
use crate::planted::{Bug, PLANTED};

const SEEDS_MAX: u64 = 1000;

#[track_caller]
fn assert_noticed(bug: Option<Bug>, symptoms: &[&str], run: impl Fn(u64)) {
    PLANTED.set(bug);
    let shows_it = |seed| {
        let failure = catch_unwind(AssertUnwindSafe(|| run(seed))).err();
        let message = failure.and_then(|it| it.downcast::<String>().ok());
        message.is_some_and(|it| symptoms.iter().any(|symptom| it.contains(symptom)))
    };
    let seed = (0..SEEDS_MAX).position(shows_it);
    println!("{bug:?} is found by seed {seed:?}");
    assert!(seed.is_some(), "nothing noticed {bug:?}");
}

fn after(fault: Fault) -> Plan {
    Plan {
        first_fault: Some(fault),
        ..Plan::default()
    }
}

/// Other replicas would repair what one node fails to notice.
fn alone(disk_fault: DiskFault) -> Plan {
    Plan {
        has_sole_replicas: true,
        ..after(Fault::DiskFault(disk_fault))
    }
}

macro_rules! planted {
    ($($name:ident: $bug:ident, $plan:expr, $symptoms:expr;)*) => {$(
        #[test]
        fn $name() {
            assert_noticed(Some(Bug::$bug), &$symptoms, |seed| _ = run(seed, $plan));
        }
    )*};
}

const ANY_LOSS: [&str; 3] = [LOSS, OFFSET_LOSS, METADATA_LOSS];

planted! {
    acknowledging_before_replication: AcknowledgeBeforeReplication, plan(false), [LOSS];
    truncating_to_the_high_watermark: TruncateToHighWatermark, plan(false), [LOSS];
    taking_a_transactional_batch_unverified: WriteUnverified, plan(true), [ALL_ENDED];
    giving_up_on_a_marker: GiveUpOnMarkers, plan(true), [ALL_ENDED];
    trusting_one_disk_after_a_crash: TrustOneDisk, after(Fault::DiskFault(DiskFault::FlipInLastWrite)), [LOSS];
    trusting_an_old_directory: TrustOldCopy, after(Fault::DiskFault(DiskFault::OldDirectory)), [LOSS];
    voting_before_hearing_the_others: VoteAtOnce, after(Fault::DiskFault(DiskFault::OldDirectory)), ANY_LOSS;
    accepting_any_incarnation: AcceptAnyIncarnation, after(Fault::DiskFault(DiskFault::CopyOfCluster)), ANY_LOSS;
    trusting_an_old_file: TrustOldFile, alone(DiskFault::OldFile), ANY_LOSS;
    doing_without_a_missing_file: TrustOldFile, alone(DiskFault::MissingFile), ANY_LOSS;
    leading_without_the_volume: LeadWithoutData, alone(DiskFault::Unmount), [LOSS];
    deciding_on_an_old_image: DecideOnOldImage, after(Fault::ImageLag), [OFFSET_LOSS];
    leading_with_a_full_disk: LeadWhenFull, plan(false), [HANDED_OVER];
}

#[test]
fn truncating_committed_records() {
    assert_noticed(Some(Bug::TruncateCommitted), &[LOSS], rollback::run);
}

#[test]
fn taking_a_copy_for_the_original() {
    assert_noticed(
        Some(Bug::TrustCopiedFiles),
        &[rollback::COPY_WAITS],
        rollback::run,
    );
}

#[test]
fn skipping_the_journals_syncs() {
    let plan = Plan {
        lost_sync: Some(LostSync::File("journal")),
        ..Plan::default()
    };
    assert_noticed(None, &[LOSS, RECOVERY_ADVICE], |seed| _ = run(seed, plan));
}

#[test]
fn moving_a_replica_without_copying_it() {
    assert_noticed(Some(Bug::MoveWithoutCopying), &[LOSS], super::balancer::run);
}

#[test]
fn uploading_an_open_transaction() {
    assert_noticed(
        Some(Bug::UploadUnstable),
        &["an aborted read", super::outcomes::TORN],
        super::tiering::run,
    );
}

#[test]
fn cutting_the_logs_while_markers_are_written() {
    assert_noticed(
        Some(Bug::CutWhileCommitting),
        &[super::outcomes::TORN],
        super::tiering::run,
    );
}

#[test]
fn confirming_an_acceptance_before_it_is_stored() {
    assert_noticed(
        Some(Bug::ConfirmBeforeStoring),
        &[super::share::AGAIN],
        super::share::run,
    );
}

#[test]
fn delivering_a_key_out_of_order() {
    assert_noticed(
        Some(Bug::IgnoreKeyOrder),
        &[super::share::MISORDERED],
        super::share::run,
    );
}
