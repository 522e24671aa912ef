//! The data directory's filesystem, and a short test of its disk.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{Access, access, statvfs};

use super::host::Host;
use super::{Finding, size};
use crate::io::{Arena, BLOCK, supports_direct_io};

const FREE_BYTES_MIN: u64 = 256 << 20;
const FREE_BYTES_ADVISED: u64 = 10 << 30;
const WRITE_BYTES: usize = 1 << 20;
const WRITES_MAX: usize = 64;
const SYNCS_MAX: usize = 200;
/// The time limit of each of the two disk tests.
const TEST_TIME_MAX: Duration = Duration::from_secs(1);
const MB_PER_S_ADVISED: f64 = 100.0;
const SYNC_ADVISED: Duration = Duration::from_millis(2);

pub(super) fn run_checks(
    host: &Host<'_>,
    data_dir: &Path,
    tests_disk: bool,
) -> Vec<(&'static str, Finding)> {
    let data_dir = std::path::absolute(data_dir).unwrap_or_else(|_| data_dir.to_owned());
    // The broker would create a missing directory on the filesystem of its nearest ancestor.
    let nearest = data_dir.ancestors().find_map(|it| it.canonicalize().ok());
    let dir = nearest.unwrap_or_default();
    let free = statvfs(&dir).map(|it| it.f_bavail.saturating_mul(it.f_frsize));
    let mut findings = vec![
        ("data directory", directory(&data_dir, &dir)),
        ("filesystem", filesystem(host, &dir)),
        ("free space", free_space(free)),
    ];
    let [direct, speed, sync] = match unnamed_file(&dir, 0) {
        Err(error) => [(); 3].map(|()| Finding::skipped(format!("no scratch file: {error}"))),
        Ok(file) => {
            let is_direct =
                supports_direct_io(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref());
            let [speed, sync] = match (tests_disk, free) {
                (false, _) => [(); 2].map(|()| Finding::skipped("not asked for")),
                (_, Ok(..FREE_BYTES_MIN)) => [(); 2].map(|()| Finding::skipped("no room for it")),
                _ => test(&dir, is_direct).unwrap_or_else(|error| {
                    let fix = "Look in `dmesg` for errors of the disk, and check its quota";
                    let failed = Finding::ok(format!("failed: {error}")).fail_unless(false, fix);
                    [failed, Finding::skipped("the disk could not be written")]
                }),
            };
            let fix = "Put --data-dir on ext4 or XFS; here, data goes through the page cache";
            let text = if is_direct { "works" } else { "not supported" };
            [Finding::ok(text).warn_unless(is_direct, fix), speed, sync]
        }
    };
    findings.extend([
        ("direct i/o", direct),
        ("disk speed", speed),
        ("disk sync", sync),
    ]);
    findings
}

fn directory(wanted: &Path, nearest: &Path) -> Finding {
    let fault = match access(nearest, Access::WRITE_OK | Access::EXEC_OK) {
        _ if !nearest.is_dir() => format!("{nearest:?} is not a directory"),
        Err(error) => format!("cannot write to {nearest:?}: {error}"),
        Ok(()) if wanted.exists() => return Finding::ok(format!("{nearest:?} is writable")),
        Ok(()) => return Finding::ok(format!("{wanted:?} can be created")),
    };
    let fix = "Give this user write access, or choose another --data-dir";
    Finding::ok(fault).fail_unless(false, fix)
}

fn filesystem(host: &Host<'_>, dir: &Path) -> Finding {
    let Some(kind) = host.filesystem(dir) else {
        return Finding::skipped("the kernel does not report it");
    };
    let why = match &*kind {
        "tmpfs" | "ramfs" => "this one is in memory, and a restart empties it",
        "overlay" => "this one goes with its container, so mount a volume",
        _ => "what this one keeps in a power cut is untested",
    };
    let is_known = ["ext4", "xfs"].contains(&&*kind);
    Finding::ok(kind).warn_unless(is_known, format!("Put --data-dir on ext4 or XFS: {why}"))
}

fn free_space(free: rustix::io::Result<u64>) -> Finding {
    let fix = "Free some space, or lower retention.bytes or retention.ms. A full disk stops writes";
    match free {
        Err(error) => Finding::skipped(error.to_string()),
        Ok(bytes) => Finding::ok(size(bytes))
            .fail_unless(bytes >= FREE_BYTES_MIN, fix)
            .warn_unless(bytes >= FREE_BYTES_ADVISED, fix),
    }
}

/// The file never appears in the directory, and is freed however the process exits.
fn unnamed_file(dir: &Path, flags: i32) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options.custom_flags(libc::O_TMPFILE | flags).open(dir)
}

/// Times large appends, as for a segment, and then small synced overwrites, as for the journal.
fn test(dir: &Path, is_direct: bool) -> io::Result<[Finding; 2]> {
    let file = unnamed_file(dir, if is_direct { libc::O_DIRECT } else { 0 })?;
    let mut buffer = Arena::new(WRITE_BYTES, 0).take_blocks(WRITE_BYTES);
    // Zeros would overstate the speed of a disk that compresses.
    for (index, word) in (0_u64..).zip(buffer.as_chunks_mut().0) {
        *word = twox_hash::XxHash64::oneshot(index, &[]).to_ne_bytes();
    }
    let (started, mut writes) = (Instant::now(), 0);
    while writes == 0 || (writes < WRITES_MAX && started.elapsed() < TEST_TIME_MAX) {
        file.write_all_at(&buffer, (writes * WRITE_BYTES) as u64)?;
        writes += 1;
    }
    file.sync_data()?;
    let mb_per_s = (writes * WRITE_BYTES) as f64 / 1e6 / started.elapsed().as_secs_f64();

    let (started, mut syncs) = (Instant::now(), Vec::new());
    while syncs.is_empty() || (syncs.len() < SYNCS_MAX && started.elapsed() < TEST_TIME_MAX) {
        let before = Instant::now();
        file.write_all_at(&buffer[..BLOCK], (syncs.len() * BLOCK) as u64)?;
        file.sync_data()?;
        syncs.push(before.elapsed());
    }
    syncs.sort_unstable();
    let (median, worst) = (syncs[syncs.len() / 2], syncs[syncs.len() - 1]);
    Ok([
        Finding::ok(format!("{mb_per_s:.0} MB/s in writes of 1 MiB")).warn_unless(
            mb_per_s >= MB_PER_S_ADVISED,
            "Use a faster disk, or one that nothing else uses: the broker writes no faster",
        ),
        Finding::ok(format!("{median:.1?} for 4 KiB, {worst:.1?} at worst")).warn_unless(
            median <= SYNC_ADVISED,
            "Use a drive with power-loss protection: every acknowledgement waits for a sync. \
             durability=written does not wait, and does not survive a power cut",
        ),
    ])
}
