//! A Kafka-compatible log broker: thread-per-core, on io_uring.
//!
//! The product is the `ringmill` binary. This library has no public API: the
//! hidden modules exist for that binary, `loadgen`, the benchmarks and the fuzzer.
//!
//! `docs/architecture.md` has the modules, and the order in which they may import each other.

// The futures of a request nest deeply.
#![recursion_limit = "256"]

#[doc(hidden)]
pub mod admin;
mod auth;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod client;
mod codec;
#[doc(hidden)]
pub mod config;
mod controller;
mod coordinator;
mod doctor;
#[doc(hidden)]
pub mod fuzzing;
mod gateway;
mod http;
mod io;
mod kafka;
#[cfg(test)]
mod layers;
mod log;
mod metadata;
mod metrics;
mod node;
#[cfg(test)]
mod planted;
mod replica;
mod rpc;
mod server;
mod shard;
#[cfg(test)]
mod simulation;
mod text;
mod tls;
#[doc(hidden)]
pub mod wire;

#[doc(hidden)]
pub use {io::CountingAllocator, node::Probe};
