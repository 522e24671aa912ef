//! Puts a rewritten segment in the place of those it was made from.
//!
//! The manifest is the commit point. The new file's name carries the revision
//! that the manifest will have, so recovery either finishes the swap or removes
//! the file.

use std::path::Path;

use super::offset_map::Sieve;
use super::rewrite::Rewritten;
use super::{Abort, Pass};
use crate::log::manifest::{Segment, Shape};
use crate::log::segment::index;
use crate::log::{LogError, layout};

fn substitute(shape: &mut Shape, count: usize, segment: Segment) {
    let first = shape.locate(segment.base_offset);
    shape.segments.drain(first + 1..first + count);
    shape.segments[first] = segment;
    shape.revision += 1;
}

impl Pass<'_> {
    pub(super) async fn replace(
        &mut self,
        group: &[Segment],
        sieve: &mut Sieve,
    ) -> Result<(), Abort> {
        let (host, log) = (&*self.store.host, self.log);
        let draft = layout::compacted(
            &log.dir,
            group[0].base_offset,
            log.state.borrow().shape.revision + 1,
        );
        // Holding this keeps the directory from passing to a new topic of the same name.
        let turn = log.maintenance.take(1).await;
        self.check_undisturbed()?;
        host.remove(draft.clone()).await?;
        let file = host.open(draft.clone(), true).await?;
        drop(turn);

        let rewritten = self.rewrite(group, sieve, file).await;
        let _turn = log.maintenance.take(1).await;
        let outcome = match rewritten {
            Ok(Some(rewritten)) => self
                .swap(group, rewritten, &draft)
                .await
                .map_err(Abort::from),
            other => other.map(drop),
        };
        // After a disk error the swap may be committed, and then recovery needs the file.
        if !log.is_removed() && !self.store.has_failed() {
            host.remove(draft).await?;
        }
        outcome
    }

    async fn swap(
        &mut self,
        group: &[Segment],
        new: Rewritten,
        draft: &Path,
    ) -> Result<(), LogError> {
        let (store, log, host) = (self.store, self.log, &*self.store.host);
        let base_offset = new.segment.base_offset;
        self.check_undisturbed()?;
        if log.state.borrow().shape.segments[0].base_offset > base_offset {
            return Err(LogError::OutOfRange);
        }
        let mut manifest = log.manifest();
        substitute(&mut manifest.shape, group.len(), new.segment);
        store
            .flush(log, manifest.shape.end().position, true)
            .await?;
        let commit = async {
            for segment in group {
                host.remove(layout::index(&log.dir, segment.base_offset))
                    .await?;
            }
            host.sync_dir(log.dir.clone()).await?;
            manifest.save(host, &log.dir).await
        };
        store.check(commit.await)?;

        // Reads under way see the serial change, and start again once the swap is over.
        store.renew_serial(log);
        log.state.borrow_mut().is_swapping = true;
        let rename = async {
            host.rename(draft.to_owned(), layout::segment(&log.dir, base_offset))
                .await?;
            index::append(host, &log.dir, &new.index).await
        };
        let renamed = store.check(rename.await);
        self.serial = store.renew_serial(log);
        {
            let mut state = log.state.borrow_mut();
            substitute(&mut state.shape, group.len(), new.segment);
            state.tail.evict_before(new.next_offset);
            state.is_swapping = false;
        }
        log.changed.notify();
        renamed.inspect_err(|error| log.stop(*error))?;
        for segment in &group[1..] {
            store.check(
                host.remove(layout::segment(&log.dir, segment.base_offset))
                    .await,
            )?;
        }
        Ok(())
    }
}
