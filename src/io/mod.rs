//! The only module that names glommio or holds `unsafe`: memory, files,
//! sockets, the clock and the executor.
//!
//! Storage and metadata reach the machine through [`Host`], so the same code
//! runs on a simulated disk.
#![allow(unsafe_code)]

mod blocking;
mod disk;
mod executor;
mod host;
mod mailbox;
mod memory;
mod ring;
mod send;
#[cfg(test)]
pub(crate) mod sim;
mod socket;
mod sync;
pub(crate) mod system;
mod timer;
mod watchdog;

pub(crate) use disk::{Machine, supports_direct_io};
pub(crate) use executor::{run_pinned, spawn, yield_now};
pub(crate) use host::{Entry, File, Host, Io, Put, Space, replace_file};
pub(crate) use mailbox::Mailbox;
pub(crate) use memory::{Arena, BLOCK, HUGE_PAGE, Slice, SliceMut, block_ceil, block_floor};
pub(crate) use send::{Part, Sender, Splicer};
pub(crate) use socket::{Listener, Socket};
pub(crate) use sync::{Budget, Event, Permit, race};
pub(crate) use timer::{now_ms, sleep, timeout};
pub(crate) use watchdog::{Pulse, Watchdog};
