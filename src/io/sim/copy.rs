//! Copies of a simulated disk, as an operator makes and restores them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::SimHost;
use super::content::Content;
use crate::io::Host;

/// By path, each file's bytes, and `None` for a directory.
#[derive(Clone, Default)]
pub(crate) struct DiskCopy(pub(crate) BTreeMap<PathBuf, Option<Vec<u8>>>);

impl DiskCopy {
    /// Makes `path`, and all that is under it, as it is in `other`.
    pub(crate) fn take_from(&mut self, other: &Self, path: &Path) {
        self.0.retain(|it, _| !it.starts_with(path));
        let theirs = other.0.iter().filter(|(it, _)| it.starts_with(path));
        self.0
            .extend(theirs.map(|(it, bytes)| (it.clone(), bytes.clone())));
    }
}

impl SimHost {
    /// Of one moment, with all that is not synced yet.
    pub(crate) fn copy_disk(&self) -> DiskCopy {
        let (names, files) = (self.0.names.borrow(), self.0.files.borrow());
        let (mut copy, mut dirs) = (DiskCopy::default(), vec![PathBuf::from("/")]);
        while let Some(dir) = dirs.pop() {
            for (name, inode) in names.list(names.find(&dir).unwrap()) {
                let bytes = files.get(&inode).map(|it| it.borrow().bytes.clone());
                dirs.extend(bytes.is_none().then(|| dir.join(name)));
                copy.0.insert(dir.join(name), bytes);
            }
        }
        copy
    }

    /// As when each file has been copied, where [`Self::restore_disk`] rolls the volume back.
    pub(crate) fn renew_file_ids(&self) {
        self.0.file_id.set(self.random());
    }

    /// Nothing may be running on the machine. What has no directory to be in is left out.
    pub(crate) fn restore_disk(&self, copy: &DiskCopy) {
        self.wipe();
        let (mut names, mut files) = (self.0.names.borrow_mut(), self.0.files.borrow_mut());
        for (path, bytes) in &copy.0 {
            let inode = self.0.scheduler.next_id();
            if let (Ok(()), Some(bytes)) = (names.relink(inode, None, Some(path)), bytes) {
                files.insert(
                    inode,
                    Rc::new(RefCell::new(Content::durable(bytes.clone()))),
                );
            }
        }
        names.sync_all();
    }
}
