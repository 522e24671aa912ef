//! Simulated machines, driven by one seed: a clock, tasks, a network, and disks that
//! drop, tear and reorder whatever was not synced when the power goes.

mod content;
mod copy;
mod disk;
mod names;
mod network;
mod scheduler;
mod store;

pub(crate) use copy::DiskCopy;
pub(crate) use disk::{LostSync, SimHost};
pub(crate) use scheduler::current;
