//! Idempotent producers: their sequence numbers, and the limit on how many are remembered.

mod entry;
pub(super) mod guard;
pub(super) mod quota;
pub(super) mod state;
pub(super) mod throttled;
