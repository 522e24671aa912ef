//! Removes files a little at a time.
//!
//! Freeing a large file at once holds up every sync on its filesystem, the more so where freed
//! blocks are discarded.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::io::DiskSpace;

const STEP_BYTES: u64 = 2 << 20;
/// Pausing this many times as long as a step took leaves the disk most of its time.
const PAUSE_FACTOR: u32 = 3;
const PAUSE_MAX: Duration = Duration::from_millis(50);
/// The libc crate lacks it.
const F_SETSIG: libc::c_int = 10;

#[derive(Default)]
pub(in crate::io) struct FileDeleter {
    /// Bytes written by this shard. Deletion must outpace them.
    pub(in crate::io) written_bytes: Arc<AtomicU64>,
    pub(in crate::io) space: Option<Arc<DiskSpace>>,
}

impl FileDeleter {
    /// A file, or a directory with all that it holds. Symbolic links are not followed. Blocks.
    pub(in crate::io) fn remove(&self, path: &Path) -> io::Result<()> {
        let details = match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            details => details?,
        };
        if details.is_dir() {
            // Listed first, so that a deep tree holds one descriptor.
            let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
            for entry in entries.collect::<io::Result<Vec<_>>>()? {
                self.remove(&entry)?;
            }
            return fs::remove_dir(path);
        }
        let open = || {
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            File::options().write(true).custom_flags(flags).open(path)
        };
        let large = (details.is_file() && details.len() > STEP_BYTES).then(open);
        fs::remove_file(path)?;
        if let Some(Ok(file)) = large {
            // What this leaves is freed when the file is closed.
            let _ = self.shrink(&file);
        }
        Ok(())
    }

    fn shrink(&self, unlinked: &File) -> io::Result<()> {
        let details = unlinked.metadata()?;
        if details.nlink() > 0 || !is_sole_user(unlinked) {
            return Ok(());
        }
        let written = || self.written_bytes.load(Relaxed);
        let has_time = || self.space.as_ref().is_none_or(|it| it.spare_bytes() > 0);
        let (mut len, mut step) = (details.len(), STEP_BYTES);
        while len > step && has_time() {
            let (began, written_before) = (Instant::now(), written());
            len -= step;
            unlinked.set_len(len)?;
            std::thread::sleep((began.elapsed() * PAUSE_FACTOR).min(PAUSE_MAX));
            step = STEP_BYTES.max(2 * (written() - written_before));
        }
        Ok(())
    }
}

/// The kernel grants a write lease only on a file that nothing else has open.
fn is_sole_user(file: &File) -> bool {
    // SAFETY: these commands take an integer and touch no memory.
    let set =
        |command, value: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) } == 0;
    // An open during the lease raises a signal. The usual one would end the process.
    set(F_SETSIG, libc::SIGURG)
        && set(libc::F_SETLEASE, libc::F_WRLCK)
        && set(libc::F_SETLEASE, libc::F_UNLCK)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: u64 = 3 * STEP_BYTES + 1;

    fn large_file(path: &Path) -> File {
        let file = File::create(path).unwrap();
        file.set_len(LARGE).unwrap();
        file
    }

    #[test]
    fn a_file_that_nothing_else_holds_is_cut_down() {
        let place = tempfile::tempdir().unwrap();
        let path = place.path().join("alone");
        let file = large_file(&path);
        fs::remove_file(&path).unwrap();
        FileDeleter::default().shrink(&file).unwrap();
        assert_eq!(file.metadata().unwrap().len(), 1);
    }

    #[test]
    fn readers_and_links_keep_their_bytes() {
        let place = tempfile::tempdir().unwrap();
        let at = |name: &str| place.path().join(name);
        fs::create_dir_all(at("tree/inner")).unwrap();
        fs::create_dir(at("outside")).unwrap();
        for name in [
            "tree/inner/read",
            "tree/linked",
            "tree/alone",
            "outside/target",
        ] {
            large_file(&at(name));
        }
        let reader = File::open(at("tree/inner/read")).unwrap();
        fs::hard_link(at("tree/linked"), at("backup")).unwrap();
        std::os::unix::fs::symlink(at("outside/target"), at("tree/to-file")).unwrap();
        std::os::unix::fs::symlink(at("outside"), at("tree/to-directory")).unwrap();

        FileDeleter::default().remove(&at("tree")).unwrap();
        assert!(!at("tree").exists());
        assert_eq!(reader.metadata().unwrap().len(), LARGE);
        for name in ["backup", "outside/target"] {
            assert_eq!(fs::metadata(at(name)).unwrap().len(), LARGE, "{name}");
        }
        FileDeleter::default()
            .remove(&at("tree"))
            .expect("what is gone needs no removing");
    }
}
