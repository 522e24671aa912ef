//! Bugs that tests can switch on, to show that the simulation finds them.

use std::cell::Cell;

/// A mistake that the production code makes on request, to show that the simulation finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bug {
    AcknowledgeBeforeReplication,
    TruncateToHighWatermark,
    WriteUnverified,
    GiveUpOnMarkers,
    TrustOneDisk,
    TruncateCommitted,
    TrustOldCopy,
    TrustCopiedFiles,
    TrustOldFile,
    VoteAtOnce,
    AcceptAnyIncarnation,
    DecideOnOldImage,
    LeadWithoutData,
    LeadWhenFull,
    FreeJournalAlone,
    IgnoreWrittenPositions,
    MoveWithoutCopying,
    UploadUnstable,

    CutWhileCommitting,
    IgnoreKeyOrder,
    ConfirmBeforeStoring,
}

thread_local! {
    pub(crate) static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

pub(crate) fn is_planted(bug: Bug) -> bool {
    PLANTED.get() == Some(bug)
}
