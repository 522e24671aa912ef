//! The client commands, `log` and `doctor`, as processes.

mod apply;
mod cluster;
mod consume;
mod doctor;
mod groups;
mod log;
mod produce;
pub mod runner;
mod top;
mod topics;
mod transactions;
mod usage;
