//! Launches a broker, and monitors its CPU, memory and metrics.

mod credentials;
mod launcher;
mod machine;
mod monitor;
mod process;
mod stages;

pub use launcher::{Launcher, LauncherFlags};
pub use machine::Conditions;
pub use monitor::{Monitor, Observed};
pub use stages::StageTime;
