//! Reading and writing `metadata` while no broker runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use openraft::{SnapshotMeta, StoredMembership};

use super::file::{Contents, Identity, Item, outdated};
use super::formats::{EntryId, LeaderId, Snapshot, Vote};
use super::{Membership, member_id};
use crate::log::layout;
use crate::log::offline::{names_in, read_if_there};
use crate::log::superblock::Superblock;
use crate::metadata::Image;
use crate::wire::{BrokerId, Uuid};

#[derive(Default)]
pub(crate) struct StoredMetadata {
    pub(crate) cluster: Option<Uuid>,
    /// The image if every entry were committed. `None` if the file is missing or damaged.
    pub(crate) image: Option<Image>,
    /// As far as it can be read.
    pub(crate) superblock: Superblock,
    pub(crate) writes: u64,
    /// What is wrong with `metadata`.
    pub(crate) fault: Option<String>,
    pub(crate) superblock_fault: Option<String>,
}

impl StoredMetadata {
    pub(crate) fn read(dir: &Path) -> io::Result<Self> {
        let mut stored = Self::default();
        let file = read_if_there(&dir.join(layout::SUPERBLOCK_FILE))?;
        match Superblock::decode(dir, file.as_deref()) {
            Ok(superblock) => stored.superblock = superblock,
            Err(fault) => stored.superblock_fault = Some(fault),
        }
        let path = dir.join(layout::METADATA_FILE);
        let contents = match read_if_there(&path)? {
            Some(file) => Contents::decode(&path, &file),
            None if names_in(dir)?.iter().any(|it| layout::follows_metadata(it)) => {
                Err(format!("{path:?} is missing"))
            }
            // The first start was interrupted.
            None => Ok(Contents::default()),
        };
        match contents {
            Ok(contents) => {
                let (superblock, writes) = (&stored.superblock, contents.writes);
                stored.fault = (writes < superblock.metadata_writes).then(|| outdated(&path));
                let beside = superblock.check_against_metadata(dir, writes);
                stored.superblock_fault = stored.superblock_fault.or(beside);
                (stored.cluster, stored.writes) = (contents.identity.cluster, writes);
                stored.image = Some(contents.image());
            }
            Err(fault) => stored.fault = Some(fault),
        }
        Ok(stored)
    }
}

/// The file of a cluster that has `image`, and whose only voter is `node` with this `directory_id`.
pub(in crate::controller) fn sole_voter_file(
    cluster: Uuid,
    (node, directory_id): (BrokerId, u32),
    image: Image,
    writes: u64,
) -> Vec<u8> {
    let member = member_id(node, directory_id);
    let leader_id = LeaderId {
        term: 1,
        node_id: member,
    };
    let last = EntryId::new(leader_id, 0);
    let membership = Membership::new(
        vec![BTreeSet::from([member])],
        BTreeMap::from([(member, None)]),
    );
    let membership = membership.expect("the voter is listed");
    let mut contents = Contents::default();
    for item in [
        Item::Identity(Identity {
            directory_id,
            cluster: Some(cluster),
            initial_voters: BTreeMap::new(),
        }),
        Item::Vote(Vote {
            leader_id,
            committed: false,
        }),
        Item::Snapshot(Snapshot {
            meta: SnapshotMeta {
                last_log_id: Some(last),
                last_membership: StoredMembership::new(Some(last), membership),
            },
            snapshot: Arc::new(image),
        }),
        Item::PurgeThrough(last),
    ] {
        contents.apply(item, 0);
    }
    contents.encode(writes)
}
