//! Checks of this process's limits, with the probes and thresholds that `serve` uses.

use std::io::ErrorKind;

use super::host::Host;
use super::{Finding, size};
use crate::io::system::{self, MEMLOCK_BYTES_MIN};
use crate::shard::{SHARD_BYTES_MIN, descriptors_min};

const OPEN_FILES_ADVISED: u64 = 65_536;
const SHARD_BYTES_ADVISED: usize = 1 << 30;

pub(super) fn io_uring(host: &Host<'_>) -> Finding {
    let Err(error) = system::probe_io_uring() else {
        return Finding::ok("available");
    };
    let sysctl = host.read("proc/sys/kernel/io_uring_disabled");
    let fix = match error.kind() {
        _ if sysctl.is_some_and(|it| it != "0") => "Run `sysctl -w kernel.io_uring_disabled=0`",
        ErrorKind::OutOfMemory => "Raise the memlock limit",
        _ => {
            "Use Linux 5.17 or later and, in a container, a seccomp profile that allows \
             io_uring_setup, io_uring_enter and io_uring_register"
        }
    };
    Finding::ok(format!("not available: {error}")).fail_unless(false, fix)
}

pub(super) fn memlock() -> Finding {
    let limit = system::raise_memlock_limit();
    let text = match limit {
        u64::MAX => "unlimited".to_owned(),
        _ => size(limit),
    };
    let fix = format!(
        "Allow at least {} with `ulimit -l`, LimitMEMLOCK= under systemd, or --ulimit memlock \
         under Docker",
        size(MEMLOCK_BYTES_MIN)
    );
    Finding::ok(text).fail_unless(limit >= MEMLOCK_BYTES_MIN, fix)
}

pub(super) fn open_files(shards: usize) -> Finding {
    let limit = system::raise_open_files_limit();
    let fix = format!(
        "Allow {OPEN_FILES_ADVISED} with `ulimit -n`, LimitNOFILE= under systemd, or --ulimit \
         nofile under Docker. Each connection and active partition takes one"
    );
    Finding::ok(format!("up to {limit}"))
        .fail_unless(limit >= descriptors_min(shards) as u64, &fix)
        .warn_unless(limit >= OPEN_FILES_ADVISED, fix)
}

pub(super) fn memory(shards: usize) -> Finding {
    let bytes = system::memory_bytes();
    let fix = |each: usize| {
        let each = size(each as u64);
        format!("Provide {each} for each CPU, or use fewer with --shards")
    };
    Finding::ok(format!("{} for {shards} CPUs", size(bytes as u64)))
        .fail_unless(bytes >= shards * SHARD_BYTES_MIN, fix(SHARD_BYTES_MIN))
        .warn_unless(
            bytes >= shards * SHARD_BYTES_ADVISED,
            fix(SHARD_BYTES_ADVISED),
        )
}
