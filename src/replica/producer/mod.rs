//! Idempotent producers: their sequence numbers, and the limit on how many are remembered.

pub(super) mod guard;
pub(super) mod state;
pub(super) mod throttled;
