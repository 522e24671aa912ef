//! Keeps the data directory's filesystem from filling up, and keeps it usable if it does.
//!
//! Writes from clients stop while less than the *reserve* is free, of bytes or of inodes. If
//! something else takes that too, the *ballast*, files with nothing in them, is given up piece by
//! piece, so that what was accepted can be written and old data can be deleted.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::{Errno, retry_on_intr};

use super::inodes::InodeBallast;

const MIB: u64 = 1 << 20;
const BALLAST_BYTES_MAX: u64 = 32 * MIB;
const INODES_MIN: u64 = 16;
/// The ballast's other inodes are created in the background, so that a first start need not wait.
const INODES_AT_START: u64 = 32;
/// The next check comes before a writer this fast could use up what is spare.
const BYTES_PER_MS: u64 = 4 * MIB;
/// And before one that creates a file each millisecond could.
const BYTES_PER_INODE: u64 = BYTES_PER_MS;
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
pub(in crate::io) enum Need {
    /// Records may not use the last quarter of the ballast.
    Records,
    /// Small files and names, without which nothing can be deleted.
    Bookkeeping,
}

struct Ballast {
    file: File,
    inodes: InodeBallast,
}

/// Gives `file` real blocks between these positions.
fn extend(file: &File, from: u64, to: u64) -> io::Result<()> {
    match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), 0, to)) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => {
            let zeros = vec![0; MIB as usize];
            (from..to)
                .step_by(zeros.len())
                .try_for_each(|at| file.write_all_at(&zeros[..(to - at).min(MIB) as usize], at))
        }
        outcome => Ok(outcome?),
    }
}

pub(crate) struct DiskSpace {
    ballast: Mutex<Ballast>,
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
        shards: usize,
    ) -> io::Result<Arc<Self>> {
        let ballast = Ballast {
            file: (File::options().write(true).create(true).truncate(false)).open(ballast)?,
            inodes: InodeBallast::open(ballast.with_added_extension("inodes"), shards),
        };
        let blocks = fstatvfs(&ballast.file)?;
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
        match space.measure(INODES_AT_START) {
            // The ballast takes what there is, and a full disk must not stop a start.
            Err(error) if is_out_of_space(&error) => {}
            measured => measured?,
        }
        // Recovery cannot wait for space.
        while space.spare_bytes() == 0 && space.release_ballast(Need::Records) {}
        let shared = space.clone();
        let watch = move || {
            loop {
                // A broken disk is reported by whoever writes to it.
                let _ = shared.measure(u64::MAX);
                std::thread::sleep(Duration::from_millis(match shared.spare_bytes() {
                    0 => PAUSE_MS_WHEN_FULL,
                    spare => (spare / BYTES_PER_MS).clamp(PAUSE_MS.0, PAUSE_MS.1),
                }));
            }
        };
        std::thread::Builder::new()
            .name("disk-space".into())
            .spawn(watch)?;
        Ok(space)
    }

    /// What is free beyond the reserve.
    pub(in crate::io) fn spare_bytes(&self) -> u64 {
        self.spare_bytes.load(Relaxed)
    }

    /// Also refills the ballast, with up to `inodes_max` of its inodes.
    fn measure(&self, inodes_max: u64) -> io::Result<()> {
        let ballast = &mut *self.ballast.lock().unwrap_or_else(PoisonError::into_inner);
        let (blocks, held) = (fstatvfs(&ballast.file)?, ballast.file.metadata()?.len());
        let was_full = self.spare_bytes() == 0;
        let spare_of = |free: u64, reserve: u64, missing: u64| {
            // A margin keeps writes from starting and stopping repeatedly.
            let margin = u64::from(was_full) * reserve / 8;
            let spare = free.saturating_sub(reserve.saturating_add(missing));
            if spare > margin { spare } else { 0 }
        };
        let free = blocks.f_bavail.saturating_mul(blocks.f_frsize);
        let missing = self.ballast_bytes.saturating_sub(held);
        let bytes = spare_of(free, self.reserve_bytes, missing);
        // The reserve has as many inodes as the ballast.
        let wanted = ballast.inodes.wanted(blocks.f_files);
        let lacking = wanted.saturating_sub(ballast.inodes.held());
        let inodes = match blocks.f_files {
            0 => u64::MAX,
            _ => spare_of(blocks.f_favail, wanted.max(INODES_MIN), lacking),
        };
        self.set_spare_bytes(bytes.min(inodes.saturating_mul(BYTES_PER_INODE)));
        if bytes > 0 && inodes > 0 && missing > 0 {
            extend(&ballast.file, held, self.ballast_bytes)?;
        }
        // Even from the reserve, or another program takes each inode that a temporary file frees.
        if bytes > 0 && blocks.f_favail > 0 {
            ballast.inodes.fill(wanted.min(inodes_max))?;
        }
        Ok(())
    }

    fn set_spare_bytes(&self, spare_bytes: u64) {
        let reserve_mib = self.reserve_bytes / MIB;
        match (self.spare_bytes.swap(spare_bytes, Relaxed), spare_bytes) {
            (1.., 0) => tracing::error!(
                reserve_mib,
                "the disk is full, of bytes or of inodes, so writes are refused until there is space again (disk.reserve.bytes)"
            ),
            (0, 1..) => tracing::info!("the disk has space again, and writes are taken"),
            _ => {}
        }
    }

    /// Frees some ballast after the disk ran out of space. False if nothing was freed. May block.
    pub(in crate::io) fn release_ballast(&self, need: Need) -> bool {
        let mut ballast = self.ballast.lock().unwrap_or_else(PoisonError::into_inner);
        let Ballast { file, inodes } = &mut *ballast;
        self.set_spare_bytes(0);
        let shorten = |floor: u64, step: u64| {
            let held = file.metadata().map_or(0, |it| it.len());
            held > floor && file.set_len(held.saturating_sub(step).max(floor)).is_ok()
        };
        match need {
            Need::Records => shorten(self.ballast_bytes / 4, MIB),
            // The error does not say which ran out, and the counts do not show a quota.
            Need::Bookkeeping => {
                let lacks_inodes = fstatvfs(&*file).is_ok_and(|it| it.f_favail < INODES_MIN);
                (lacks_inodes && inodes.release()) || shorten(0, MIB / 4) || inodes.release()
            }
        }
    }
}
