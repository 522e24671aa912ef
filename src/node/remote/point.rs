//! A restore point, and its object.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::codec::encoding::{self, Malformed};
use crate::codec::{Codec, codec};
use crate::config::Overrides;
use crate::coordinator::group::SavedGroup;
use crate::io::ObjectStore;
use crate::log::LogId;
use crate::metadata::Image;
use crate::replica::Cut;
use crate::wire::Uuid;

pub(super) const POINTS_DIR: &str = "points";
const MAGIC: [u8; 4] = *b"RMrp";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PointName {
    /// Of its image. Clocks can go back, so this gives the order.
    pub(crate) version: u64,
    /// The point has nothing that happened later.
    pub(crate) stored_ms: i64,
}

pub(crate) struct Point {
    pub(crate) cluster: Uuid,
    /// The point has every record that was committed by then.
    pub(crate) cut_ms: i64,
    /// For how long its cluster keeps it.
    pub(crate) history_ms: i64,
    pub(crate) needs_login: bool,
    /// What topics inherited on the controller, from its own settings too.
    pub(crate) topic_defaults: Overrides,
    /// From when the store had all that the cuts need, so its remote logs may go beyond them.
    pub(crate) image: Arc<Image>,
    pub(crate) cuts: BTreeMap<LogId, Cut>,
    /// The topics that were not being uploaded in step with the rest. They come back as far as the store has them.
    pub(crate) partial: BTreeSet<Uuid>,
    pub(crate) offsets: BTreeMap<String, SavedGroup>,
}

codec! { struct Point { cluster, cut_ms, history_ms, needs_login, topic_defaults, image, cuts, partial, offsets } }

impl PointName {
    pub(crate) fn key(self) -> String {
        format!("{POINTS_DIR}/{:020}-{}", self.version, self.stored_ms)
    }

    pub(crate) fn of_key(key: &str) -> Option<Self> {
        let (version, stored_ms) = key.split_once('/')?.1.split_once('-')?;
        Some(Self {
            version: version.parse().ok()?,
            stored_ms: stored_ms.parse().ok()?,
        })
        .filter(|it| it.key() == key)
    }

    /// Oldest first.
    pub(crate) async fn list(store: &dyn ObjectStore) -> io::Result<Vec<Self>> {
        let mut names = Vec::from_iter(
            store
                .list(POINTS_DIR)
                .await?
                .iter()
                .filter_map(|it| Self::of_key(it)),
        );
        names.sort_unstable();
        Ok(names)
    }

    pub(crate) async fn read(self, store: &dyn ObjectStore) -> io::Result<Point> {
        let found = Point::from_object(&store.get(self.key(), None).await?);
        found.map_err(|cause| {
            io::Error::new(
                io::ErrorKind::InvalidData,
                format!("{} is damaged: {cause}", self.key()),
            )
        })
    }
}

impl Point {
    pub(super) fn to_object(&self) -> Bytes {
        let mut out = Vec::new();
        encoding::seal(&mut out, MAGIC, |out| self.put(out));
        out.into()
    }

    pub(crate) fn from_object(mut bytes: &[u8]) -> Result<Self, Malformed> {
        Self::get(&mut encoding::unseal(&mut bytes, MAGIC)?)
    }
}

pub(crate) fn fuzz_point(mut body: &[u8]) {
    PointName::of_key(&String::from_utf8_lossy(body));
    let _ = Point::get(&mut body);
}
