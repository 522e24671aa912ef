//! Copies of a data directory, as an operator makes and restores them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Process, Setup, unique_name};

pub fn copy(from: &Path, to: &Path) {
    let status = Command::new("cp").arg("-a").args([from, to]).status();
    assert!(status.unwrap().success());
}

pub fn remove(path: &Path) {
    match path.is_dir() {
        true => fs::remove_dir_all(path).unwrap(),
        false => fs::remove_file(path).unwrap(),
    }
}

impl Setup {
    /// Returns where the copy is.
    pub fn back_up(&self) -> PathBuf {
        let backup = self.parent_dir().join(unique_name());
        copy(&self.data_dir, &backup);
        // Keeps the inode, for `roll_back`.
        let superblock = self.data_dir.join("superblock");
        if superblock.exists() {
            fs::hard_link(superblock, backup.with_extension("inode")).unwrap();
        }
        backup
    }

    /// Puts one file or directory back, or with an empty `name` all of them.
    pub fn restore(&self, backup: &Path, name: &str) {
        let path = self.data_dir.join(name);
        remove(&path);
        copy(&backup.join(name), path.components().as_path());
    }

    /// Writes the backup over the superblock that is there, which keeps its inode.
    pub fn overwrite(&self, backup: &Path) {
        for entry in fs::read_dir(&self.data_dir).unwrap().map(Result::unwrap) {
            if entry.file_name() != "superblock" {
                remove(&entry.path());
            }
        }
        copy(&backup.join("."), &self.data_dir);
    }

    /// As going back to a snapshot of the volume does, this leaves no trace of a copy.
    pub fn roll_back(&self, backup: &Path) {
        fs::rename(
            backup.with_extension("inode"),
            self.data_dir.join("superblock"),
        )
        .unwrap();
        self.overwrite(backup);
    }

    /// The broker exits with this in its message.
    #[track_caller]
    pub fn assert_refuses(&self, why: &str) {
        let (status, log) = Process::spawn(self.command()).exit();
        assert!(
            status.code() == Some(1) && log.contains(why),
            "{status}: {log}"
        );
    }
}
