//! The shard's open segment files, least recently used first out.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use crate::io::File;
use crate::log::{Log, LogManager, layout};
use crate::wire::Offset;

/// A log's serial and a segment's base offset.
type Key = (u64, Offset);

#[derive(Default)]
pub(in crate::log) struct OpenFiles {
    files: BTreeMap<Key, (Rc<dyn File>, u64)>,
    uses: u64,
    /// Files last used before this have been idle for a whole sweep.
    uses_at_sweep: u64,
}

impl OpenFiles {
    fn get(&mut self, key: Key) -> Option<Rc<dyn File>> {
        let (file, last_use) = self.files.get_mut(&key)?;
        self.uses += 1;
        *last_use = self.uses;
        Some(file.clone())
    }

    fn make_room(&mut self, files_max: usize) {
        if self.files.len() >= files_max {
            // Closing an eighth at once keeps the search for the oldest rare.
            let mut uses: Vec<_> = self.files.values().map(|(_, last_use)| *last_use).collect();
            let kept = (files_max * 7 / 8).max(1);
            let cutoff = *uses.select_nth_unstable(self.files.len() - kept).1;
            self.files.retain(|_, (_, last_use)| *last_use > cutoff);
        }
    }

    fn insert(&mut self, key: Key, file: Rc<dyn File>, files_max: usize) {
        self.make_room(files_max);
        self.uses += 1;
        self.files.insert(key, (file, self.uses));
    }

    /// Closes a log's files for segments with a base offset below `end`.
    pub(in crate::log) fn close_before(&mut self, serial: u64, end: Offset) {
        self.files
            .extract_if((serial, Offset::MIN)..(serial, end), |_, _| true)
            .for_each(drop);
    }

    /// Closes the files not used since the last call.
    pub(in crate::log) fn close_idle(&mut self) {
        let cutoff = std::mem::replace(&mut self.uses_at_sweep, self.uses);
        self.files.retain(|_, (_, last_use)| *last_use > cutoff);
    }
}

impl LogManager {
    fn open_files_max(&self) -> usize {
        self.options.open_files_max + self.node.borrowed_descriptors.load(Relaxed)
    }

    /// Closes the files whose descriptors connections have come to need.
    pub(crate) fn return_descriptors(&self) {
        self.files.borrow_mut().make_room(self.open_files_max());
    }

    pub(in crate::log) async fn segment_file(
        &self,
        log: &Log,
        segment: Offset,
        create: bool,
    ) -> io::Result<Rc<dyn File>> {
        let key = (log.state.borrow().serial, segment);
        if let Some(file) = self.files.borrow_mut().get(key) {
            return Ok(file);
        }
        let file = self
            .host
            .open(layout::segment(&log.dir, segment), create)
            .await?;
        self.files
            .borrow_mut()
            .insert(key, file.clone(), self.open_files_max());
        Ok(file)
    }
}
