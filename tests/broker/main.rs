//! Black-box tests: real `ringmill` processes, driven over sockets by clients that share no code
//! with the broker.
//!
//! Tests that begin with `Target::start()` state only what Apache Kafka also does. With
//! `E2E_BOOTSTRAP=HOST:PORT` they talk to that broker instead (one node, id 1, default settings),
//! which is how their expected values are checked:
//!
//! ```text
//! E2E_BOOTSTRAP=127.0.0.1:9092 cargo test --test broker protocol::
//! ```

mod balance;
mod capacity;
mod cli;
mod cluster;
mod compaction;
mod crash;
mod damage;
mod departures;
mod doors;
mod files;
mod groups;
mod hostile;
mod memory;
mod monitoring;
mod producer_limit;
mod protocol;
mod reconfigure;
mod released;
mod restart;
mod retention;
mod security;
mod sessions;
mod settings;
mod shutdown;
mod startup;
mod support;
mod transactions;
