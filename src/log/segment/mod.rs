//! A log's files: segments, their indexes, and lists of aborted transactions.

pub(super) mod aborts;
pub(super) mod files;
pub(super) mod index;
pub(super) mod scan;
pub(super) mod truncated;
