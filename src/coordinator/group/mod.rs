//! The group coordinator: consumer groups and their committed offsets.
//!
//! Each layer imports only from those below it:
//!
//! 1. `requests` and `describe`: the APIs, as methods of [`GroupCoordinator`].
//! 2. `coordinator`: all the groups of one partition of `__consumer_offsets`.
//! 3. `state` and `migration`: one group, and its change of protocol.
//! 4. `consumer`, `classic`, `share`, `offsets` and `pending`: a group's members and offsets.
//! 5. `context`, `batches` and `record`: the records that an operation writes.
//! 6. `assignment`, `identity` and `partitions`: plain types.

mod assignment;
mod batches;
mod classic;
mod consumer;
mod context;
mod coordinator;
mod describe;
mod identity;
mod migration;
mod offsets;
mod partitions;
mod pending;
mod progress;
mod record;
mod requests;
mod saved;
mod share;
mod state;
#[cfg(test)]
mod tests;

pub(crate) use classic::{refused_join, refused_sync};
pub(crate) use context::Client;
pub(crate) use coordinator::GroupCoordinator;
pub(crate) use record::fuzz_record;
pub(crate) use saved::{SavedGroup, SavedOffset, batches_for};
pub(crate) use share::ShareLease;
