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
mod cli;
mod cluster;
mod coordinators;
mod departures;
mod gateway;
mod limits;
mod process;
mod protocol;
mod released;
mod security;
mod storage;
mod support;
