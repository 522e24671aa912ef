//! `ringmill cluster restore`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use futures_util::FutureExt;

use crate::cli::failure::{Failure, Outcome};
use crate::cli::output::{self, Cell, Format, Report, Table, row};
use crate::cli::parse;
use crate::config::{parse_store_endpoint, parse_store_url};
use crate::io::{BlockingStore, StoreAddress, now_ms};
use crate::log::layout;
use crate::metadata::Topic;
use crate::node::remote::{Point, PointName, Restored};
use crate::server::data_dir::{DataDir, replace_file};
use crate::wire::BrokerId;

const AFTER_HELP: &str = "\
It first says what the restore point has, and changes nothing without --yes. It only reads the
store, and so does the new cluster, so it is safe beside the cluster that owns the store. The new
cluster has a new id and one node. Other nodes join it with empty directories.

  whole        has every record that was committed at the restore point
  partial      was not being uploaded in step with the rest, and has what the store has
  not covered  is not tiered, and comes back empty

Examples:
  ringmill cluster restore --from s3://bucket/prod --data-dir /var/lib/ringmill
  ringmill cluster restore --from s3://bucket/prod --data-dir /var/lib/ringmill --to 2026-03-01T09:30 --yes";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Restore {
    /// The original's remote.storage.url
    #[arg(long, value_name = "URL", value_parser = parse_store_url)]
    from: String,
    /// The original's remote.storage.endpoint
    #[arg(long, value_name = "URL", value_parser = parse_store_endpoint)]
    endpoint: Option<String>,
    /// The new node's directory, which must be empty or missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The new node's id
    #[arg(long, value_name = "ID", default_value_t = 1, value_parser = clap::value_parser!(i32).range(0..))]
    node_id: i32,
    /// Take the last point before this time, such as 2026-03-01T09:30 (UTC) or 2h [default: the last point]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse::moment_ms)]
    to: Option<i64>,
    /// Make the directory
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

fn write_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = path.parent().expect("it is in the data directory");
    fs::create_dir_all(dir)?;
    replace_file(
        dir,
        &path.file_name().unwrap_or_default().to_string_lossy(),
        bytes,
    )?;
    File::open(dir.join(".."))?.sync_all()
}

fn topic_row(point: &Point, topic: &Topic) -> Vec<Cell> {
    let remotes = || topic.partitions.iter().flat_map(|it| &it.remote);
    let status = match topic
        .partitions()
        .any(|(id, _)| point.cuts.contains_key(&id))
    {
        true => "whole",
        false if point.partial.contains(&topic.id) => "partial",
        false => "not covered",
    };
    let (offsets, bytes) = (
        remotes().map(|it| it.end - it.start).sum::<i64>(),
        remotes().map(|it| it.bytes).sum::<u64>(),
    );
    row![
        &*topic.name,
        topic.partitions.len(),
        offsets,
        Cell::bytes(bytes as i64),
        status
    ]
}

impl Restore {
    fn find_point(&self, store: &BlockingStore) -> Outcome<(PointName, Point, Vec<PointName>)> {
        let failure =
            |why: String| Failure::Other(format!("cannot restore from {}: {why}", self.from));
        let names = PointName::list(store)
            .now_or_never()
            .expect("the store blocks")
            .map_err(|it| failure(it.to_string()))?;
        let oldest = names
            .first()
            .ok_or_else(|| failure("it has no restore point".into()))?;
        let name = names
            .iter()
            .rfind(|it| self.to.is_none_or(|to| it.stored_ms <= to));
        let name = *name.ok_or_else(|| {
            failure(format!(
                "its oldest restore point is from {}",
                output::time(oldest.stored_ms)
            ))
        })?;
        let point = name.read(store).now_or_never().expect("the store blocks");
        let point = point.map_err(|cause| {
            failure(format!(
                "{cause}. To take an earlier point, pass a time before {} to --to",
                output::time(name.stored_ms)
            ))
        })?;
        Ok((name, point, names))
    }

    fn write(&self, restored: &Restored) -> Outcome {
        let dir = &self.data_dir;
        let _claimed = DataDir::open(dir, BrokerId(self.node_id))
            .map_err(|error| Failure::Other(error.to_string()))?;
        self.check_unused()?;
        let write = |(name, bytes): &(PathBuf, Vec<u8>)| {
            let path = dir.join(name);
            write_file(&path, bytes).map_err(|error| {
                Failure::Other(format!(
                    "cannot write {path:?}: {error}. Empty the directory before you try again"
                ))
            })
        };
        restored.files.iter().try_for_each(write)
    }

    fn check_unused(&self) -> Outcome {
        match [
            layout::METADATA_FILE,
            layout::SUPERBLOCK_FILE,
            layout::JOURNAL_DIR,
        ]
        .iter()
        .any(|it| self.data_dir.join(it).exists())
        {
            true => Err(Failure::Other(format!(
                "{:?} already holds a node's data. Restore into an empty directory",
                self.data_dir
            ))),
            false => Ok(()),
        }
    }

    pub(super) fn run(self) -> Outcome {
        self.check_unused()?;
        let address = StoreAddress {
            url: self.from.clone(),
            endpoint: self.endpoint.clone(),
        };
        let (name, point, names) = self.find_point(&BlockingStore(address.clone()))?;
        let restored = point.restore((name, address), BrokerId(self.node_id), now_ms());
        let (image, kept_until_ms) = (
            &restored.image,
            name.stored_ms.saturating_add(point.history_ms),
        );
        let mut notes = vec![format!(
            "the new cluster reads old records from {}. If the original still runs, it may delete them after {}. To have them copied, give the new cluster a remote.storage.url of its own",
            self.from,
            output::time(kept_until_ms)
        )];
        let is_uncopied = (point.image.partitions())
            .any(|(_, it)| it.remote.as_ref().is_some_and(|it| it.origin_bytes > 0));
        let origins = point.image.remote.origins.iter().filter(|_| is_uncopied);
        let kept_until_ms = origins
            .clone()
            .map(|it| it.kept_until_ms)
            .fold(kept_until_ms, i64::min);
        notes.extend(origins.map(|it| format!(
            "some records had not been copied yet from {}, whose cluster may delete them after {}",
            it.address.url,
            output::time(it.kept_until_ms)
        )));
        notes.extend(
            point.needs_login.then(|| {
                "clients had to log in, so the node starts only if `auth` is set".to_owned()
            }),
        );
        if self.yes {
            self.write(&restored)?;
            notes.push("start this node, and then the others on empty directories with this one as their seed. Every topic has one replica now: add more with `ringmill topic alter -r`".to_owned());
        }
        let topics = image
            .topic_ids
            .values()
            .map(|it| &image.topics[it])
            .filter(|it| !it.is_internal());
        Report::default()
            .fact("point_ms", Cell::time(point.cut_ms))
            .fact("oldest_point_ms", Cell::time(names[0].stored_ms))
            .fact("depends_until_ms", Cell::time(kept_until_ms))
            .fact("old_cluster_id", point.cluster.to_string())
            .fact("cluster_id", self.yes.then(|| restored.cluster.to_string()))
            .fact("groups", restored.group_count)
            .fact("users", image.security.users.len())
            .fact("acls", image.security.acls.count())
            .table(
                "topics",
                Table::new(
                    "topic partitions offsets remote_bytes status",
                    topics.map(|it| topic_row(&point, it)),
                ),
            )
            .list("notes", "note", notes)
            .print(self.format)?;
        match self.yes {
            true => Ok(()),
            false => Err(Failure::Other(
                "nothing was changed. Add --yes to go ahead".into(),
            )),
        }
    }
}
