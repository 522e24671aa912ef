//! Matches directories to the partitions that the metadata lists.
//!
//! A directory is deleted only if the metadata says that its topic was, or that
//! other nodes hold it; never because the metadata lacks it.

use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;

use super::{Assigned, Located};
use crate::codec::encoding::Malformed;
use crate::log::manifest::Manifest;
use crate::log::{LogId, LogManager, layout};
use crate::wire::{Offset, Uuid};

pub(super) async fn sweep_unlisted(
    log_manager: &Rc<LogManager>,
    dir_names: &BTreeSet<String>,
    is_obsolete: impl Fn(LogId) -> bool,
) -> io::Result<()> {
    for entry in log_manager
        .host
        .list(log_manager.data_dir.clone())
        .await?
        .unwrap_or_default()
    {
        if entry.is_dir
            && layout::is_partition_dir_name(&entry.name)
            && !dir_names.contains(&entry.name)
        {
            let dir = log_manager.data_dir.join(entry.name);
            match Manifest::load(&*log_manager.host, &dir).await? {
                Some(Ok(manifest)) if is_obsolete(manifest.id) => {
                    log_manager.discard_dir(&dir).await?
                }
                _ => tracing::warn!(
                    ?dir,
                    "leaving alone a directory that belongs to no known topic"
                ),
            }
        }
    }
    Ok(())
}

/// Finds a log's newest manifest, or creates its directory. The caller syncs the data directory.
pub(super) async fn locate(
    log_manager: &Rc<LogManager>,
    log: &Assigned,
    checkpointed: Option<Manifest>,
    deleted_topics: &BTreeSet<Uuid>,
) -> io::Result<Located> {
    let host = &*log_manager.host;
    let dir = log_manager.data_dir.join(&log.dir_name);
    let mut fault = None;
    match Manifest::load(host, &dir).await? {
        Some(Ok(own)) if own.id == log.id => {
            let manifest = checkpointed.into_iter().fold(own, Manifest::newest);
            return Ok(Located {
                dir,
                manifest,
                fault,
                high_watermark: Offset::ZERO,
                synced_position: None,
                patches: Default::default(),
            });
        }
        Some(Ok(other)) if deleted_topics.contains(&other.id.topic) => {
            log_manager.discard_dir(&dir).await?
        }
        Some(Ok(_)) => set_aside(log_manager, &dir).await?,
        Some(Err(cause)) => fault = Some(cause),
        None => {}
    }
    let files = host.list(dir.clone()).await?.unwrap_or_default();
    let first_segment = files
        .iter()
        .find_map(|file| layout::base_offset(&file.name, ".log"));
    let manifest = checkpointed
        .unwrap_or_else(|| Manifest::empty(log.id, first_segment.unwrap_or(Offset::ZERO)));
    // Only a log whose creation was cut short may lack a manifest.
    if first_segment.is_some() || manifest.segments.next_offset > Offset::ZERO {
        fault = fault.or(Some(Malformed("the file is missing")));
    }
    host.create_dir(dir.clone()).await?;
    if fault.is_none() {
        manifest.save(host, &dir).await?;
    }
    Ok(Located {
        dir,
        manifest,
        fault,
        high_watermark: Offset::ZERO,
        synced_position: None,
        patches: Default::default(),
    })
}

/// Frees a directory's name for the partition that now has it.
pub(in crate::log) async fn set_aside(
    log_manager: &LogManager,
    dir: &std::path::Path,
) -> io::Result<()> {
    let aside = log_manager
        .data_dir
        .join(format!("{:016x}.stray", log_manager.host.random()));
    match log_manager.host.rename(dir.to_owned(), aside.clone()).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        renamed => renamed?,
    }
    tracing::warn!(
        ?dir,
        ?aside,
        "moved aside a directory that belongs to no known topic"
    );
    log_manager
        .host
        .sync_dir(log_manager.data_dir.clone())
        .await
}
