//! Why the broker cannot run. Each message names the cause and the fix.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::config::HostPort;
use crate::io::system::Obstacle;
use crate::wire::BrokerId;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ServeError {
    #[error(
        "{setting} is {address}, which is beyond loopback, and anyone who reaches it could {risk}. \
         {hint}, or listen on 127.0.0.1. If you trust all who can reach it, say so with --auth none"
    )]
    Exposed {
        setting: String,
        address: HostPort,
        risk: &'static str,
        hint: &'static str,
    },
    #[error("cannot listen on {address}: {cause}. {hint} with {flag}")]
    Listen {
        address: HostPort,
        flag: &'static str,
        cause: io::Error,
        hint: &'static str,
    },
    #[error(
        "the data directory {0:?} is locked by another broker. Stop that one, or choose another --data-dir"
    )]
    Locked(PathBuf),
    #[error(
        "cannot write to the data directory {dir:?}: {cause}. Give this user write access, or choose another --data-dir"
    )]
    Unwritable { dir: PathBuf, cause: io::Error },
    #[error(
        "the data directory {dir:?} has format {found}, which is newer than this ringmill's format {known}. \
         Upgrade ringmill, or choose another --data-dir"
    )]
    NewerFormat {
        dir: PathBuf,
        found: u32,
        known: u32,
    },
    #[error("{0:?} is damaged, or is not ringmill's. Restore it, or choose another --data-dir")]
    BadFormatFile(PathBuf),
    #[error(
        "the data directory {dir:?} is not ringmill's: it holds {name:?}, and no `format` file. \
         Choose a --data-dir that is empty or does not exist yet"
    )]
    ForeignDirectory { dir: PathBuf, name: OsString },
    #[error(
        "the data directory {dir:?} is not empty, and has no `format` file. If it is ringmill's, write \
         that file back with the two lines `format {known}` and `node-id N`, where N is the --node-id \
         that it ran with. Otherwise choose a --data-dir that is empty or does not exist yet"
    )]
    LostFormatFile { dir: PathBuf, known: u32 },
    #[error(
        "{0:?} holds an Apache Kafka broker's data, which ringmill cannot open. Choose another --data-dir"
    )]
    KafkaDirectory(PathBuf),
    #[error(
        "the data directory {dir:?} belongs to node {owner}. Start with --node-id {owner}, or choose another --data-dir"
    )]
    OtherNode { dir: PathBuf, owner: BrokerId },
    #[error("{}. {}, or set io.driver to auto", .0.cause, .0.fix)]
    NoUring(Obstacle),
    #[error(
        "the limit on open files is {have}, and {need} are needed. Raise it with `ulimit -n`, or lower --shards"
    )]
    Descriptors { have: usize, need: usize },
    #[error("this process may not run on CPU {cpu}. Choose --cpus from {allowed:?}")]
    Cpu { cpu: usize, allowed: Vec<usize> },
    #[error(
        "{have_mib} MiB of memory is too little for {shards} shards. Give --memory at least {need_mib}MiB, or lower --shards"
    )]
    Memory {
        have_mib: usize,
        need_mib: usize,
        shards: usize,
    },
    #[error("cannot start a shard: {cause}. {hint}")]
    Shard {
        cause: io::Error,
        hint: &'static str,
    },
    #[error(transparent)]
    Other(io::Error),
}

impl ServeError {
    pub(super) fn listen(address: &HostPort, flag: &'static str, cause: io::Error) -> Self {
        let hint = match cause.kind() {
            ErrorKind::AddrInUse => "Stop the program that has the port, or choose another",
            ErrorKind::PermissionDenied => "Choose a port above 1023",
            _ => "Choose an address of this machine",
        };
        Self::Listen {
            address: address.clone(),
            flag,
            cause,
            hint,
        }
    }

    pub(super) fn unwritable(dir: &Path, cause: io::Error) -> Self {
        let dir = dir.to_owned();
        Self::Unwritable { dir, cause }
    }

    pub(super) fn shard(cause: io::Error) -> Self {
        let hint = "Raise the limits on locked memory, open files and threads (`ulimit -l`, -n and -u), lower --shards, or set io.driver to epoll";
        Self::Shard { cause, hint }
    }
}
