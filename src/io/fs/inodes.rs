//! The ballast's inodes: a directory of empty files, each of which can make way for a real one.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::statvfs;

/// For temporary files, and for the internal topics, which the first group or transaction creates
/// even on a full disk. By default they have 100 partitions, each a directory and a manifest.
const INODES_PER_NODE: u64 = 256;
/// Recovery writes a checkpoint, and may start a journal.
const INODES_PER_SHARD: u64 = 2;
/// Records that are only in the journal may need a segment and its index.
const INODES_PER_PARTITION: u64 = 2;
const INODES_MAX: u64 = 4096;
const RELEASE_WAIT_MAX: Duration = Duration::from_millis(100);
const RELEASE_POLL: Duration = Duration::from_micros(200);

pub(in crate::io) struct InodeBallast {
    /// In the data directory.
    dir: PathBuf,
    shards: u64,
    /// The files' names.
    held: BTreeSet<u64>,
}

impl InodeBallast {
    pub(in crate::io) fn open(dir: PathBuf, shards: usize) -> Self {
        // What cannot be listed is made again.
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
        let names = entries.filter_map(|it| it.file_name().to_str()?.parse().ok());
        Self {
            held: names.collect(),
            shards: shards as u64,
            dir,
        }
    }

    /// How many inodes to hold on a filesystem that has `total`. One with no limit reports none.
    pub(in crate::io) fn wanted(&self, total: u64) -> u64 {
        // A directory has a link from each one in it, which spares a listing.
        let data_dir = self.dir.parent().and_then(|it| it.metadata().ok());
        let partitions = data_dir.map_or(0, |it| it.nlink().min(INODES_MAX));
        (INODES_PER_NODE + INODES_PER_SHARD * self.shards + INODES_PER_PARTITION * partitions)
            .min(INODES_MAX)
            .min(total / 8)
    }

    pub(in crate::io) fn held(&self) -> u64 {
        self.held.len() as u64
    }

    pub(in crate::io) fn fill(&mut self, count: u64) -> io::Result<()> {
        if self.held() < count {
            fs::create_dir_all(&self.dir)?;
        }
        let mut name = 0;
        while self.held() < count {
            if !self.held.contains(&name) {
                File::create(self.dir.join(name.to_string()))?;
                self.held.insert(name);
            }
            name += 1;
        }
        Ok(())
    }

    /// Frees one inode. False if it cannot. Blocks.
    pub(in crate::io) fn release(&mut self) -> bool {
        let free = || statvfs(&self.dir).map_or(0, |it| it.f_favail);
        let before = free();
        while let Some(name) = self.held.pop_last() {
            match fs::remove_file(self.dir.join(name.to_string())) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(_) => return false,
                Ok(()) => {}
            }
            // XFS frees it in the background. A caller that tried at once would use up them all.
            let deadline = Instant::now() + RELEASE_WAIT_MAX;
            while free() <= before && Instant::now() < deadline {
                std::thread::sleep(RELEASE_POLL);
            }
            return true;
        }
        false
    }
}
