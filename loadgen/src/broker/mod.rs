//! Launches a broker, and monitors its CPU, memory and metrics.

mod launcher;
mod monitor;
mod stages;

pub use launcher::{Launcher, LauncherFlags};
pub use monitor::{Monitor, Observed};
pub use stages::StageTime;
