//! The write path: into the tail cache, and from there to the segments.

pub(super) mod append;
pub(super) mod flush;
pub(super) mod gather;
pub(super) mod pace;
pub(super) mod tail;
pub(super) mod tail_cache;
