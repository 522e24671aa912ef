//! The shard's io_uring.

pub(super) mod retry;
pub(super) mod ring;
