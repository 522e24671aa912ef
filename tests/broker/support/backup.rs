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
        backup
    }

    /// Puts one file or directory back, or with an empty `name` all of them.
    pub fn restore(&self, backup: &Path, name: &str) {
        let path = self.data_dir.join(name);
        remove(&path);
        copy(&backup.join(name), path.components().as_path());
    }

    /// Writes the backup over the files that are there, which keep their inodes.
    pub fn overwrite(&self, backup: &Path) {
        self.clear_for_backup();
        copy(&backup.join("."), &self.data_dir);
    }

    /// As going back to a snapshot of the volume does, this leaves no trace of a copy.
    pub fn roll_back(&self, backup: &Path) {
        self.clear_for_backup();
        for entry in fs::read_dir(backup).unwrap().map(Result::unwrap) {
            if entry.file_name() != "format" {
                copy(&entry.path(), &self.data_dir);
            }
        }
    }

    fn clear_for_backup(&self) {
        for entry in fs::read_dir(&self.data_dir).unwrap().map(Result::unwrap) {
            if entry.file_name() != "format" && entry.file_name() != "superblock" {
                remove(&entry.path());
            }
        }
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
