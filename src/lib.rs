//! A Kafka-compatible log broker: thread-per-core, on io_uring.
//!
//! The product is the `ringmill` binary. This library has no public API: the
//! hidden modules exist for that binary, `loadgen` and the benchmarks.

#[doc(hidden)]
pub mod config;

#[doc(hidden)]
pub mod wire;
