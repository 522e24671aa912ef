//! Groups and transactions across restarts, and under our own limits.

mod groups;
mod share_groups;
pub mod transactions;
