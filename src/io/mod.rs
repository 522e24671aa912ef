//! The only module that names glommio or holds `unsafe`: memory, files,
//! sockets, the clock and the executor.
//!
//! The disk and other nodes are reached through [`Host`]. In tests, tasks and
//! timers go to the simulated machine that is running, if there is one.
#![allow(unsafe_code)]

mod allocator;
mod driver;
mod fs;
mod host;
mod memory;
mod net;
mod runtime;
#[cfg(test)]
pub(crate) mod sim;
mod store;
pub(crate) mod system;

pub use allocator::CountingAllocator;
pub(crate) use driver::operations_in_flight;
pub(crate) use fs::disk::{LinuxHost, supports_direct_io};
pub(crate) use fs::space::{DiskSpace, is_out_of_space};
pub(crate) use host::{Entry, File, Host, Io, Put, Space, replace_file};
pub(crate) use memory::{Arena, BLOCK, HUGE_PAGE, Slice, SliceMut, block_ceil, block_floor};
pub(crate) use net::link::{
    Acceptor, Link, PeerAuthenticator, PeerListener, explain_handshake_error,
};
pub(crate) use net::send::{Part, Sender};
pub(crate) use net::socket::{Listener, Socket};
pub(crate) use net::splicer::Splicer;
pub(crate) use runtime::background::spawn_background;
pub(crate) use runtime::blocking::compute;
pub(crate) use runtime::budget::{Budget, Permit};
pub(crate) use runtime::executor::{ShardThread, spawn, yield_now};
pub(crate) use runtime::memory_pool::MemoryPool;
pub(crate) use runtime::notifier::Notifier;
pub(crate) use runtime::slots::Slots;
pub(crate) use runtime::sync::{Event, race};
pub(crate) use runtime::timer::{Timer, coarse_now, coarse_now_ms, now, now_ms, sleep, timeout};
pub(crate) use runtime::watchdog::{Liveness, Watchdog};
pub(crate) use store::{BlockingStore, ObjectStore, StoreAddress};
