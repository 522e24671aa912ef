//! Creating new, empty logs.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::manager::LOGS_AT_ONCE;
use super::manifest::Manifest;
use super::recovery::{locate, open};
use super::{Assigned, Log, LogManager, layout};
use crate::io::Put;
use crate::wire::Offset;

type NewLog = (PathBuf, Manifest);

async fn for_each(
    logs: &[NewLog],
    work: impl AsyncFn(&NewLog) -> io::Result<()>,
) -> io::Result<()> {
    let all = stream::iter(logs).map(|it| work(it));
    all.buffer_unordered(LOGS_AT_ONCE).try_collect().await
}

impl LogManager {
    /// Durably creates the logs, and returns them in the order given. If the disk refuses, the log
    /// manager has failed and so have they.
    pub(crate) async fn create(self: &Rc<Self>, logs: &[Assigned]) -> Vec<Rc<Log>> {
        let generation = self.node.first_generation.load(Relaxed);
        let new_log = |log: &Assigned| {
            let empty = Manifest::empty(log.id, Offset::ZERO);
            (
                self.data_dir.join(&log.dir_name),
                Manifest {
                    generation,
                    ..empty
                },
            )
        };
        let new_logs = Vec::from_iter(logs.iter().map(new_log));
        self.fail_on_error(self.create_files(&new_logs).await);
        let register = |(log, (dir, manifest))| open::register(self, log, dir, &manifest);
        logs.iter().zip(new_logs).map(register).collect()
    }

    async fn create_files(&self, logs: &[NewLog]) -> io::Result<()> {
        let create_dir = async |(dir, _): &NewLog| {
            locate::set_aside(self, dir).await?;
            self.host.create_dir(dir.clone()).await
        };
        for_each(logs, create_dir).await?;
        if logs.len() < self.options.sync_filesystem_logs_min || !self.save_together(logs).await? {
            for_each(logs, async |(dir, it)| it.save(&*self.host, dir).await).await?;
        }
        self.host.sync_dir(self.data_dir.clone()).await
    }

    /// As [`Manifest::save`], with two syncs for all. False if each must be saved by itself.
    async fn save_together(&self, logs: &[NewLog]) -> io::Result<bool> {
        let paths = |dir: &PathBuf| {
            let path = dir.join(layout::MANIFEST_FILE);
            (path.with_added_extension("new"), path)
        };
        let write = async |(dir, manifest): &NewLog| {
            (self
                .host
                .put(paths(dir).0, Put::Unsynced, manifest.to_file()))
            .await
        };
        for_each(logs, write).await?;
        if !self.host.sync_filesystem().await {
            return Ok(false);
        }
        let rename = async |(dir, _): &NewLog| {
            let (temp_path, path) = paths(dir);
            self.host.rename(temp_path, path).await
        };
        for_each(logs, rename).await?;
        Ok(self.host.sync_filesystem().await)
    }
}
