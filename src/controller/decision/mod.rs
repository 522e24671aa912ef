//! The controller's decisions. Each turns an image and a request into records, without I/O.

pub(super) mod brokers;
pub(super) mod configs;
pub(super) mod delta;
pub(super) mod election;
pub(super) mod internal_topics;
pub(super) mod placement;
pub(super) mod planned;
pub(super) mod reassignment;
pub(super) mod remote;
pub(super) mod security;
pub(super) mod sessions;
pub(super) mod topics;
pub(super) mod voters;
