//! Files and free space on a real machine.

pub(super) mod deleter;
pub(super) mod disk;
mod filesystem;
pub(super) mod inodes;
pub(super) mod space;
