//! What the tests share: broker processes, a blocking Kafka client and record batches.

pub mod backup;
pub mod batch;
mod broker;
mod client;
pub mod cluster;
pub mod configs;
pub mod group;
pub mod http;
mod operations;
mod producer;
pub mod request;
mod session;
mod setup;
mod target;
pub mod transaction;

use std::thread;
use std::time::{Duration, Instant};

pub use batch::{Batch, Stored};
pub use broker::{Broker, Process};
pub use client::{Client, frame};
pub use kafka_protocol::ResponseError as Code;
pub use operations::{EARLIEST, LATEST, Topic, outcome, unique_name};
pub use producer::Producer;
pub use session::Session;
pub use setup::Setup;
pub use target::{Target, is_outside};

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;
pub const HOUR_MS: i64 = 3_600_000;
pub const NODE_ID: i32 = 1;

/// How long anything may take before a test calls it stuck.
pub const TIMEOUT: Duration = Duration::from_secs(30);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}
