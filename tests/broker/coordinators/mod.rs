//! Groups and transactions across restarts, and under our own limits.

mod groups;
pub mod transactions;
