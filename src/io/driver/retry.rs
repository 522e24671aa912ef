//! Submits a file operation again after the kernel has answered EAGAIN or EINTR.
//!
//! The ring first tries without blocking, and passes some of the refusals on, as when XFS finds a
//! lock taken or a SCSI queue has no free tag. They say nothing about the disk's health.
//!
//! A read, a write or an allocation names its place and carries all its bytes, so it can be
//! repeated however far it got. That holds with `RWF_DSYNC` too, which guarantees only the bytes of
//! that write. A sync carries none: a second one can succeed with the data gone, so syncs do not
//! come here. The kernel runs them where they may block in any case.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::Call;
use crate::io::{now, sleep};

const PAUSE_FIRST: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_millis(100);
/// From the first refusal. After that the error counts as the disk's.
const RETRY_TIME_MAX: Duration = Duration::from_secs(30);

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// As [`super::run`].
///
/// # Safety
/// All memory and descriptors that `call` names must stay valid for as long as
/// `resources` lives, wherever it is moved.
pub(in crate::io) async unsafe fn run<T: Unpin + 'static>(
    call: Call,
    mut resources: T,
) -> (io::Result<usize>, T) {
    let (mut pause, mut deadline) = (PAUSE_FIRST, None);
    loop {
        let result;
        // SAFETY: the caller's promise holds for each try, since `resources` comes back.
        (result, resources) = unsafe { super::run(call, deadline.is_some(), resources) }.await;
        if !result.as_ref().is_err_and(is_transient)
            || now() >= *deadline.get_or_insert(now() + RETRY_TIME_MAX)
        {
            return (result, resources);
        }
        sleep(pause).await;
        pause = (2 * pause).min(PAUSE_MAX);
    }
}
