//! Keeps the data directory's filesystem from filling up, and keeps it usable if it does.
//!
//! Writes from clients stop while less than the *reserve* is free. If something else takes that
//! too, the *ballast*, a file with nothing in it, is given up piece by piece, so that what was
//! accepted can be written and old data can be deleted.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

const MIB: u64 = 1 << 20;
const BALLAST_BYTES_MAX: u64 = 32 * MIB;
const INODES_MIN: u64 = 16;
/// The next look comes before a writer this fast could use up what is spare.
const BYTES_PER_MS: u64 = 4 * MIB;
const PAUSE_MS: (u64, u64) = (5, 1000);
const PAUSE_MS_WHEN_FULL: u64 = 100;

pub(crate) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

/// What the ballast is wanted for.
#[derive(Clone, Copy)]
pub(super) enum Need {
    /// They leave its last quarter.
    Records,
    /// Small files and names, without which nothing can be deleted.
    Bookkeeping,
}

pub(crate) struct DiskSpace {
    ballast: Mutex<File>,
    ballast_bytes: u64,
    reserve_bytes: u64,
    spare_bytes: AtomicU64,
}

impl DiskSpace {
    /// Without `reserve_bytes`, the reserve is `usual_bytes`, or an eighth of a small filesystem.
    pub(crate) fn watch(
        ballast: &Path,
        reserve_bytes: Option<u64>,
        usual_bytes: u64,
    ) -> io::Result<Arc<Self>> {
        let ballast = (File::options().write(true).create(true).truncate(false)).open(ballast)?;
        let blocks = fstatvfs(&ballast)?;
        let total_bytes = blocks.f_blocks.saturating_mul(blocks.f_frsize);
        let reserve_bytes = reserve_bytes.unwrap_or(usual_bytes.min(total_bytes / 8));
        let space = Arc::new(Self {
            ballast: Mutex::new(ballast),
            ballast_bytes: (reserve_bytes / 2).min(BALLAST_BYTES_MAX),
            reserve_bytes,
            spare_bytes: AtomicU64::new(u64::MAX),
        });
        // Some filesystems tell no size.
        if total_bytes == 0 {
            return Ok(space);
        }
        space.measure()?;
        // Recovery cannot wait for space.
        while space.spare_bytes() == 0 && space.give_way(Need::Records) {}
        let shared = space.clone();
        let watch = move || {
            loop {
                std::thread::sleep(Duration::from_millis(match shared.spare_bytes() {
                    0 => PAUSE_MS_WHEN_FULL,
                    spare => (spare / BYTES_PER_MS).clamp(PAUSE_MS.0, PAUSE_MS.1),
                }));
                // A broken disk is reported by whoever writes to it.
                let _ = shared.measure();
            }
        };
        std::thread::Builder::new()
            .name("disk-space".into())
            .spawn(watch)?;
        Ok(space)
    }

    /// What is free beyond the reserve.
    pub(super) fn spare_bytes(&self) -> u64 {
        self.spare_bytes.load(Relaxed)
    }

    fn measure(&self) -> io::Result<()> {
        let ballast = self.ballast.lock().unwrap_or_else(PoisonError::into_inner);
        let (blocks, held) = (fstatvfs(&*ballast)?, ballast.metadata()?.len());
        let has_inodes = blocks.f_files == 0 || blocks.f_favail >= INODES_MIN;
        let free = blocks.f_bavail.saturating_mul(blocks.f_frsize) * u64::from(has_inodes);
        let missing = self.ballast_bytes.saturating_sub(held);
        // A margin keeps writes from starting and stopping by turns.
        let margin = u64::from(self.spare_bytes() == 0) * self.reserve_bytes / 8;
        let spare = free.saturating_sub(self.reserve_bytes.saturating_add(missing));
        self.note(if spare > margin { spare } else { 0 });
        if spare > margin && missing > 0 {
            fallocate(&*ballast, FallocateFlags::empty(), 0, self.ballast_bytes)?;
        }
        Ok(())
    }

    fn note(&self, spare_bytes: u64) {
        let reserve_mib = self.reserve_bytes / MIB;
        match (self.spare_bytes.swap(spare_bytes, Relaxed), spare_bytes) {
            (1.., 0) => tracing::error!(
                reserve_mib,
                "the disk is full, so writes are refused until there is space again (disk.reserve.bytes)"
            ),
            (0, 1..) => tracing::info!("the disk has space again, and writes are taken"),
            _ => {}
        }
    }

    /// After the disk has refused something. False if nothing was freed. May block.
    pub(super) fn give_way(&self, need: Need) -> bool {
        let ballast = self.ballast.lock().unwrap_or_else(PoisonError::into_inner);
        self.note(0);
        let (floor, step) = match need {
            Need::Records => (self.ballast_bytes / 4, MIB),
            Need::Bookkeeping => (0, MIB / 4),
        };
        let held = ballast.metadata().map_or(0, |it| it.len());
        held > floor
            && ballast
                .set_len(held.saturating_sub(step).max(floor))
                .is_ok()
    }
}
