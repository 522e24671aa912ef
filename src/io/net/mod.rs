//! Sockets, to clients and to other nodes.

pub(super) mod link;
pub(super) mod resolver;
pub(super) mod send;
pub(super) mod socket;
pub(super) mod splicer;
