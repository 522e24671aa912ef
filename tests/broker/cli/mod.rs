//! The client commands, `log` and `doctor`, as processes.

mod cluster;
mod consume;
mod doctor;
mod groups;
mod log;
mod produce;
pub mod runner;
mod topics;
mod transactions;
mod usage;
