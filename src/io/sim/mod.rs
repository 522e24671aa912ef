//! A simulated machine, driven by one seed: a clock, tasks, and a disk that
//! drops, tears and reorders whatever was not synced when the power goes.

mod content;
mod disk;
mod names;
mod scheduler;

pub(crate) use disk::{LostSync, SimHost};
