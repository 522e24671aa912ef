//! The only module that names glommio or holds `unsafe`: memory, files,
//! sockets, the clock and the executor.
//!
//! The disk and other nodes are reached through [`Host`]. In tests, tasks and
//! timers go to the simulated machine that is running, if there is one.
#![allow(unsafe_code)]

mod blocking;
mod disk;
mod executor;
mod host;
mod inodes;
mod link;
mod mailbox;
mod memory;
mod resolver;
mod retry;
mod ring;
mod send;
mod shredder;
#[cfg(test)]
pub(crate) mod sim;
mod socket;
mod space;
mod splicer;
mod sync;
pub(crate) mod system;
mod timer;
mod watchdog;

pub(crate) use blocking::compute;
pub(crate) use disk::{Machine, supports_direct_io};
pub(crate) use executor::{run_pinned, spawn, yield_now};
pub(crate) use host::{Entry, File, Host, Io, Put, Space, replace_file};
pub(crate) use link::{Acceptor, Link, PeerListener, Warden, hung_up};
pub(crate) use mailbox::Mailbox;
pub(crate) use memory::{Arena, BLOCK, HUGE_PAGE, Slice, SliceMut, block_ceil, block_floor};
pub(crate) use ring::operations_in_flight;
pub(crate) use send::{Part, Sender};
pub(crate) use socket::{Listener, Socket};
pub(crate) use space::{DiskSpace, is_out_of_space};
pub(crate) use splicer::Splicer;
pub(crate) use sync::{Budget, Event, Permit, race};
pub(crate) use timer::{now, now_ms, sleep, timeout};
pub(crate) use watchdog::{Pulse, Watchdog};
