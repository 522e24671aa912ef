//! The broker from outside the Kafka protocol: starting one, and watching what it uses.

mod monitor;
mod rig;
mod stages;

pub use monitor::{Monitor, Observed};
pub use rig::{Rig, RigFlags};
pub use stages::StageTime;
