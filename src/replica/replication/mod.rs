//! Leading and following: the ISR, the high watermark, and the messages between replicas.

pub(super) mod follower;
pub(super) mod leader;
pub(super) mod leader_epochs;
pub(super) mod progress;
pub(super) mod protocol;
pub(super) mod sending;
