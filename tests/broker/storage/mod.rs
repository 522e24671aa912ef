//! What is on disk: through restarts, crashes, damage, retention and compaction.

mod capacity;
mod compaction;
mod crash;
mod damage;
mod files;
mod restart;
mod retention;
mod shared_writes;
