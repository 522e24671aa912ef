//! Checks of this process's limits, with the probes and thresholds that `serve` uses.

use super::{Finding, size};
use crate::io::system::{self, Obstacle};
use crate::shard::{SHARD_BYTES_MIN, descriptors_min};

const OPEN_FILES_ADVISED: u64 = 65_536;
const SHARD_BYTES_ADVISED: usize = 1 << 30;

pub(super) fn io_uring(shards: usize) -> Finding {
    match system::prepare_io_uring(shards) {
        Ok(()) => Finding::ok("available"),
        Err(Obstacle { cause, fix }) => {
            Finding::ok(format!("{cause}; the broker will use epoll")).warn_unless(false, fix)
        }
    }
}

pub(super) fn memlock(shards: usize) -> Finding {
    let (limit, need) = (
        system::raise_memlock_limit(),
        system::memlock_bytes_needed(shards),
    );
    let text = match limit {
        u64::MAX => "unlimited".to_owned(),
        _ => size(limit),
    };
    let fix = format!(
        "To use io_uring on {shards} CPUs, allow at least {}",
        size(need)
    );
    Finding::ok(text).warn_unless(limit >= need, fix)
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
