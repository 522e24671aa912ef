//! Clusters of real processes. The nodes have one, two and three shards.

mod admin;
mod failover;
mod membership;
mod repair;
mod transactions;
