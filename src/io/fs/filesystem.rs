//! Syncing many files with one `syncfs`, where that is as safe as syncing each.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// ext4 and XFS. Others, such as FUSE, may return from `syncfs` without having synced.
const MAGICS: [i64; 2] = [0xef53, 0x5846_5342];

pub(super) struct Filesystem {
    /// Stays open, since `syncfs` reports the errors that came after the file was opened.
    file: File,
    device: u64,
    is_usable: AtomicBool,
    /// An error is reported to one caller only, and no other may succeed before it is noted.
    syncing: Mutex<()>,
}

impl Filesystem {
    /// The filesystem that holds this regular file.
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self {
            device: file.metadata()?.dev(),
            is_usable: AtomicBool::new(MAGICS.contains(&rustix::fs::fstatfs(&file)?.f_type)),
            file,
            syncing: Mutex::new(()),
        })
    }

    /// A mount or a link can put a partition on another filesystem.
    pub(super) fn note_opened(&self, file: &File) -> io::Result<()> {
        if file.metadata()?.dev() != self.device {
            self.is_usable.store(false, SeqCst);
        }
        Ok(())
    }

    /// Blocks. False if the files must be synced one by one.
    pub(super) fn sync(&self) -> bool {
        let _only_one = self.syncing.lock();
        // `syncfs` alone does not always end with a flush of the device's cache.
        let sync = || {
            rustix::fs::syncfs(&self.file)
                .map_err(io::Error::from)
                .and(self.file.sync_data())
        };
        if self.is_usable.load(SeqCst)
            && let Err(error) = sync()
        {
            // It may be another program's error, and the next call would not report it again.
            tracing::warn!(%error, "cannot sync the filesystem, so checkpoints sync each file");
            self.is_usable.store(false, SeqCst);
        }
        self.is_usable.load(SeqCst)
    }
}
