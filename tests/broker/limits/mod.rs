//! What happens at the limits of memory, and with hostile input.

mod fetch_sessions;
mod hostile;
mod many_shards;
mod memory;
mod producer_limit;
