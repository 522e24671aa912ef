//! `ringmill cluster recover`.

use std::io;
use std::path::{Path, PathBuf};

use crate::cli::data_dir::{listed, lock_shared, node_of, walk_all};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::output::{Format, Report, Table, row};
use crate::config::Durability;
use crate::controller::StoredMetadata;
use crate::controller::recover::{FoundLog, Highest, bootstrap_cluster, rebuild};
use crate::log::layout;
use crate::log::offline::{DataDirScan, StoredLog, read_if_there};
use crate::log::superblock::Superblock;
use crate::metadata::Image;
use crate::server::data_dir::{DataDir, replace_file};
use crate::wire::{BrokerId, LeaderEpoch};

const AFTER_HELP: &str = "\
Use it when most voters' disks are lost, on a backup, or on a single node with a damaged file. It
first says what the directory has, and changes nothing without --yes. The new cluster has a new id,
and this node as its only voter. Other nodes join it with empty directories.

  whole         has all that was acknowledged while this directory was in use
  may be short  was out of sync, or may have lost its last records
  missing       had no replica here, and starts empty
  damaged       stays offline until you create `accept-loss` in its directory

Examples:
  ringmill cluster recover --data-dir /var/lib/ringmill
  ringmill cluster recover --data-dir /var/lib/ringmill --yes";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Recover {
    /// The directory that survived. No broker may be running on it
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Make the changes
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

const REBUILT: [&str; 2] = [
    "topics and partitions are taken from the directories here. One that had no replica on this node \
     cannot be brought back, and a topic may have fewer partitions than it had",
    "topic settings, defaults, users, ACLs and quotas are lost, or as an old copy has them. Check \
     them, `cleanup.policy` first. Until you set its retention again, no topic deletes a record",
];

const NEXT_STEPS: &str = "start this node, and then the others on empty directories with this one as \
    their seed. Every topic has one replica now: add more with `ringmill topic alter -r`";

fn found(log: &StoredLog) -> Option<FoundLog> {
    let (topic, partition) = log.name.rsplit_once('-')?;
    Some(FoundLog {
        topic: topic.to_owned(),
        partition: partition.parse().ok()?,
        topic_id: Some(log.id())
            .filter(|it| it.partition >= 0)
            .map(|it| it.topic),
        was_compacted: log.was_compacted(),
    })
}

/// What a directory holds, and the metadata that matches it.
struct Plan {
    image: Image,
    highest: Highest,
    partitions: Table,
    notes: Vec<String>,
}

impl Plan {
    fn new(dir: &Path, node: BrokerId, stored: &StoredMetadata) -> Outcome<Self> {
        let mut image = stored.image.clone().unwrap_or_default();
        let mut notes =
            Vec::from_iter(stored.fault.iter().chain(&stored.superblock_fault).cloned());
        if stored.fault.is_some() {
            let logs = DataDirScan::of_all(dir, None)?.logs;
            rebuild(&mut image, &Vec::from_iter(logs.iter().filter_map(found)));
            notes.extend(REBUILT.map(str::to_owned));
        }
        let mut scan = DataDirScan::of_all(dir, Some(&listed(&image, |_| Some(LeaderEpoch::MAX))))?;
        let may_have_lost = scan.check_journals(dir, &stored.superblock)? || !notes.is_empty();
        notes.extend(scan.damage.into_iter().chain(scan.notes));
        let mut highest = Highest::default();
        let (results, _) = walk_all(&scan.logs, |id, header| {
            highest.note_leader_epoch(id, header.leader_epoch);
            if let Some(id) = header.producer_id {
                highest.note_producer_id(id);
            }
        });
        let settings = Default::default();
        let mut rows = Vec::new();
        for (log, result) in scan.logs.iter().zip(results) {
            highest.note_leader_epoch(log.id(), result.leader_epoch);
            let topic = &image.topics[&log.id().topic];
            let config = image.layers_on(node, &settings).in_force(&topic.overrides);
            let is_synced = stored.superblock.closed_at.is_some()
                || config.is_ok_and(|it| it.durability == Durability::Synced);
            let is_complete = image
                .partition(log.id())
                .is_some_and(|it| it.is_complete(node));
            let status = match result.damage {
                Some(_) => "damaged",
                None if !dir.join(&log.name).exists() => "missing",
                None if is_complete && is_synced && !may_have_lost => "whole",
                None => "may be short",
            };
            rows.push(row![
                &*log.name,
                result.start_offset,
                result.next_offset,
                status
            ]);
            notes.extend(result.damage.map(|it| format!("{}: {it}", log.name)));
        }
        Ok(Self {
            image,
            highest,
            partitions: Table::new("partition start_offset end_offset status", rows),
            notes,
        })
    }
}

/// Under root, the file goes to the owner of `format`, so that the broker can still write it.
fn write_recovered(dir: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    replace_file(dir, name, bytes)
        .map_err(|error| io::Error::other(format!("cannot write {:?}: {error}", dir.join(name))))
}

impl Recover {
    pub(super) fn run(self) -> Outcome {
        let (dir, node) = (&self.data_dir, node_of(&self.data_dir)?);
        let claim = || DataDir::open(dir, node).map_err(|error| Failure::Other(error.to_string()));
        let _locks = match self.yes {
            true => (Some(claim()?), None),
            false => (None, Some(lock_shared(dir)?)),
        };
        let stored = StoredMetadata::read(dir)?;
        let mut plan = Plan::new(dir, node, &stored)?;
        let before = &stored.superblock;
        // Without a superblock, assume that authentication was on if the metadata is lost or has
        // any user or ACL.
        let rules = &plan.image.security;
        let may_have_security =
            stored.fault.is_some() || rules.acls.count() + rules.users.len() > 0;
        let required_auth = before.needed_login
            || before.needs_auth_setting
            || (before.start_count == 0 && may_have_security);
        plan.notes.extend(required_auth.then(|| {
            "clients may have had to log in, so the node starts only if `auth` is set".to_owned()
        }));
        let is_tiered = (plan.image.partitions())
            .any(|(_, it)| it.remote.as_ref().is_some_and(|it| it.index.is_some()));
        let store = plan.image.remote.address.as_ref().filter(|_| is_tiered);
        plan.notes.extend(store.map(|it| format!(
            "tiered topics have their older records only in {}, and the old cluster may have deleted some there. To have them copied, give the new cluster a remote.storage.url of its own",
            it.url
        )));
        let mut cluster = None;
        if self.yes {
            let epoch = before.broker_epoch.unwrap_or(0);
            // Advance by two, so that the node does not start unless both files are replaced.
            let writes = before.metadata_writes.max(stored.writes).saturating_add(2);
            let (id, file) = bootstrap_cluster(plan.image, (node, epoch), &plan.highest, writes);
            if let Some(old) = read_if_there(&dir.join(layout::METADATA_FILE))? {
                write_recovered(dir, layout::OLD_METADATA_FILE, &old)?;
            }
            let superblock = Superblock {
                metadata_writes: writes,
                broker_epoch: Some(epoch),
                start_count: before.start_count,
                accepts_loss: true,
                needs_auth_setting: required_auth,
                ..Superblock::default()
            };
            write_recovered(dir, layout::METADATA_FILE, &file)?;
            write_recovered(dir, layout::SUPERBLOCK_FILE, &superblock.encode())?;
            cluster = Some(id.to_string());
            plan.notes.push(NEXT_STEPS.to_owned());
        }
        Report::default()
            .fact("node", node)
            .fact("old_cluster_id", stored.cluster.map(|it| it.to_string()))
            .fact("cluster_id", cluster)
            .table("partitions", plan.partitions)
            .list("notes", "note", plan.notes)
            .print(self.format)?;
        match self.yes {
            true => Ok(()),
            false => Err(Failure::Other(
                "nothing was changed. Add --yes to go ahead".into(),
            )),
        }
    }
}
