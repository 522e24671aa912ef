//! Clusters of real processes. The nodes have one, two and three shards.

mod admin;
mod balancer;
mod disks;
mod failover;
mod membership;
mod old_image;
mod recover;
mod repair;
mod transactions;
