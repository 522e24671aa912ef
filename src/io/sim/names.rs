//! Directories. Each creation, rename and removal is atomic, and until its
//! directory is synced it survives a power cut or not, whatever the others do.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;

pub(super) type Inode = u64;
/// A directory, and a name in it.
type Name = (Inode, String);
type Table = BTreeMap<Name, Inode>;

const ROOT: Inode = Inode::MAX;

struct Change {
    id: u64,
    inode: Inode,
    from: Option<Name>,
    to: Option<Name>,
}

impl Change {
    fn apply(&self, table: &mut Table) {
        if let Some(from) = self
            .from
            .as_ref()
            .filter(|from| table.get(from) == Some(&self.inode))
        {
            table.remove(from);
        }
        table.extend(self.to.clone().map(|to| (to, self.inode)));
    }
}

#[derive(Default)]
pub(super) struct Names {
    current: Table,
    durable: Table,
    unsynced: Vec<Change>,
    pub(super) changes: u64,
}

impl Names {
    fn name(&self, path: &Path) -> io::Result<Name> {
        Ok((
            self.find(path.parent().unwrap())?,
            path.file_name().unwrap().to_str().unwrap().to_owned(),
        ))
    }

    pub(super) fn find(&self, path: &Path) -> io::Result<Inode> {
        if path == Path::new("/") {
            return Ok(ROOT);
        }
        let found = self.current.get(&self.name(path)?);
        found
            .copied()
            .ok_or_else(|| io::Error::new(ErrorKind::NotFound, format!("{path:?} does not exist")))
    }

    pub(super) fn list(&self, dir: Inode) -> impl Iterator<Item = (&str, Inode)> {
        let entries = self
            .current
            .range((dir, String::new())..)
            .take_while(move |(name, _)| name.0 == dir);
        entries.map(|(name, inode)| (name.1.as_str(), *inode))
    }

    /// Takes `inode` from one name, gives it another, or both.
    pub(super) fn relink(
        &mut self,
        inode: Inode,
        from: Option<&Path>,
        to: Option<&Path>,
    ) -> io::Result<()> {
        let name = |path: Option<&Path>| path.map(|path| self.name(path)).transpose();
        let change = Change {
            id: self.changes,
            inode,
            from: name(from)?,
            to: name(to)?,
        };
        self.changes += 1;
        change.apply(&mut self.current);
        self.unsynced.push(change);
        Ok(())
    }

    /// Makes durable the changes to `dir` with an id below `before`.
    pub(super) fn sync(&mut self, dir: Inode, before: u64) {
        let is_covered = |change: &mut Change| {
            change.id < before
                && change
                    .from
                    .iter()
                    .chain(&change.to)
                    .any(|name| name.0 == dir)
        };
        self.unsynced
            .extract_if(.., is_covered)
            .for_each(|change| change.apply(&mut self.durable));
    }

    pub(super) fn sync_before(&mut self, before: u64) {
        (self.unsynced.extract_if(.., |change| change.id < before))
            .for_each(|change| change.apply(&mut self.durable));
    }

    pub(super) fn sync_all(&mut self) {
        self.unsynced.clear();
        self.durable = self.current.clone();
    }

    pub(super) fn cut_power(&mut self, rng: &mut fastrand::Rng, chance: f64) {
        self.unsynced
            .drain(..)
            .filter(|_| rng.f64() < chance)
            .for_each(|change| change.apply(&mut self.durable));
        self.current = self.durable.clone();
    }
}
