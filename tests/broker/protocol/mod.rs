//! The Kafka protocol as clients see it. Apache Kafka passes these tests too.

mod admin;
mod bad_batches;
mod configs;
mod connection;
mod describe;
mod fetch;
pub mod fetch_limits;
mod fetch_sessions;
mod groups;
mod idempotence;
mod librdkafka;
mod long_poll;
mod metadata;
pub mod offsets;
mod produce;
mod transactions;
pub mod versions;
