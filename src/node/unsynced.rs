//! The file `unsynced`: the replicated topics that may have acknowledged records which only the
//! kernel has. If the machine reboots while it lists one, this node's replicas of it are
//! no longer trusted to lead.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::codec::{Codec, encoding};
use crate::io::{Host, replace_file};
use crate::log::layout;
use crate::log::superblock::Superblock;
use crate::shard::View;
use crate::wire::Uuid;

const MAGIC: [u8; 4] = *b"RMus";

pub(super) struct Unsynced {
    host: Rc<dyn Host>,
    path: PathBuf,
    /// `None` while the file is the last run's.
    listed: Option<BTreeSet<Uuid>>,
}

impl Unsynced {
    /// Also returns the topics that may have lost records; `None` if any may have.
    pub(super) async fn open(
        host: Rc<dyn Host>,
        dir: &Path,
        superblock: &Superblock,
    ) -> io::Result<(Self, Option<Vec<Uuid>>)> {
        let path = dir.join(layout::UNSYNCED_FILE);
        let file = host.get(path.clone()).await?;
        // Each start writes it before the superblock names any journal.
        let if_missing = (superblock.journals == 0).then(Vec::new);
        let lost = file.as_ref().map_or(if_missing, |file| {
            let body = &mut encoding::unseal(&mut &file[..], MAGIC).ok()?;
            let (boot_id, topics) = <(String, Vec<Uuid>)>::get(body).ok()?;
            Some(if boot_id == host.boot_id() {
                Vec::new()
            } else {
                topics
            })
        });
        let listed = None;
        Ok((Self { host, path, listed }, lost))
    }

    async fn store(&mut self, topics: BTreeSet<Uuid>) -> io::Result<()> {
        if self.listed.as_ref() != Some(&topics) {
            let mut bytes = Vec::new();
            encoding::seal(&mut bytes, MAGIC, |out| {
                self.host.boot_id().put(out);
                topics.put(out);
            });
            replace_file(&*self.host, &self.path, bytes).await?;
            self.listed = Some(topics);
        }
        Ok(())
    }

    /// Call it before the view's topics take a record, and for the first time once recovery has
    /// synced all. A topic stays listed for as long as it exists, since its old records may be unsynced.
    pub(super) async fn list(&mut self, earlier: &View, view: &View) -> io::Result<()> {
        let is_listed = |id| self.listed.as_ref().is_some_and(|it| it.contains(&id));
        let changes = view
            .changes_since(earlier)
            .filter_map(|change| match change {
                (_, Some(it)) => {
                    (it.is_unsynced() && !is_listed(it.topic.id)).then_some(it.topic.id)
                }
                (gone, None) => gone.map(|it| it.topic.id).filter(|id| is_listed(*id)),
            });
        let changes = BTreeSet::from_iter(changes);
        match &self.listed {
            Some(_) if changes.is_empty() => Ok(()),
            Some(listed) => self.store(listed ^ &changes).await,
            None => self.store(changes).await,
        }
    }

    /// Once every log is synced and closed.
    pub(super) async fn clear(&mut self) -> io::Result<()> {
        self.store(BTreeSet::new()).await
    }
}
