//! The Kafka protocol as clients see it. Apache Kafka passes these tests too.

mod admin;
mod bad_batches;
mod connection;
mod fetch;
pub mod fetch_limits;
mod idempotence;
mod librdkafka;
mod long_poll;
mod metadata;
pub mod offsets;
mod produce;
mod versions;
