//! The names and contents of objects. No I/O.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::{BufMut, Bytes};

use crate::codec::encoding::{self, Malformed};
use crate::codec::{Codec, codec};
use crate::log::{AbortedTxn, LogId};
use crate::wire::batch::BatchHeader;
use crate::wire::{Offset, ProducerId, Uuid};

pub(crate) const OWNER_KEY: &str = "owner";
pub(crate) const OBJECTS_DIR: &str = "objects";

const OWNER_MAGIC: [u8; 4] = *b"RMro";
const EXTENTS_MAGIC: [u8; 4] = *b"RMrx";
const BLOCK_MAGIC: [u8; 4] = *b"RMrb";
const MISPLACED: Malformed = Malformed("it belongs to another partition");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub(crate) cluster: Uuid,
    /// Tells apart two stores that one cluster has tried to claim.
    pub(crate) store_id: Uuid,
    pub(crate) epoch: OwnerEpoch,
}

/// Tells apart two copies of one cluster. It is committed to the metadata before the store has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OwnerEpoch {
    pub(crate) number: u64,
    pub(crate) random: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectId {
    /// See [`super::RemoteMetadata::origins`].
    pub(crate) store: u16,
    pub(crate) generation: u64,
    /// Random, so that no upload can overwrite another.
    pub(crate) name: Uuid,
}

/// One envelope in an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Location {
    pub(crate) object: ObjectId,
    pub(crate) position: u32,
    pub(crate) len: u32,
}

/// A range of a partition's offsets. What it points to may hold more, which is then not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) at: Location,
    /// 0 for a block, 1 for the list of an object's blocks, and more for a list of other extents.
    pub(crate) depth: u8,
    /// Its object also holds other partitions' records.
    pub(crate) is_shared: bool,
    pub(crate) bytes: u64,
    pub(crate) max_timestamp: i64,
    /// When its first and its last records were first uploaded.
    pub(crate) first_ms: i64,
    pub(crate) last_ms: i64,
}

codec! {
    struct Owner { cluster, store_id, epoch }
    struct OwnerEpoch { number, random }
    struct ObjectId { store, generation, name }
    struct Location { object, position, len }
    struct Extent { start, end, at, depth, is_shared, bytes, max_timestamp, first_ms, last_ms }
}

impl Owner {
    pub(crate) fn to_object(self) -> Bytes {
        let mut out = Vec::new();
        encoding::seal(&mut out, OWNER_MAGIC, |out| self.put(out));
        out.into()
    }

    pub(super) fn from_object(mut bytes: &[u8]) -> Result<Self, Malformed> {
        Self::get(&mut encoding::unseal(&mut bytes, OWNER_MAGIC)?)
    }
}

impl ObjectId {
    /// The random part comes first, which spreads the keys over a store's servers.
    pub(crate) fn key(&self) -> String {
        format!(
            "{OBJECTS_DIR}/{:032x}-{}",
            u128::from_be_bytes(self.name.0),
            self.generation
        )
    }

    /// `None` for a key that is not ours.
    pub(crate) fn of_key(store: u16, key: &str) -> Option<Self> {
        let (name, generation) = key.split_once('/')?.1.split_once('-')?;
        let name = Uuid(u128::from_str_radix(name, 16).ok()?.to_be_bytes());
        Some(Self {
            store,
            generation: generation.parse().ok()?,
            name,
        })
        .filter(|it| it.key() == key)
    }
}

impl Location {
    pub(super) fn range(&self) -> Range<u64> {
        self.position.into()..u64::from(self.position) + u64::from(self.len)
    }
}

impl Extent {
    /// The extent for a list of `children`, which is not empty.
    pub(super) fn over(children: &[Self], at: Location) -> Self {
        let join = |all: Self, it: &Self| Self {
            end: it.end,
            depth: all.depth.max(it.depth),
            bytes: all.bytes + it.bytes,
            max_timestamp: all.max_timestamp.max(it.max_timestamp),
            first_ms: all.first_ms.min(it.first_ms),
            last_ms: all.last_ms.max(it.last_ms),
            ..all
        };
        let all = children[1..].iter().fold(children[0], join);
        Self {
            at,
            depth: all.depth + 1,
            ..all
        }
    }

    /// The part within `offsets`, if there is one. Its bytes are estimated.
    pub(super) fn clipped(self, offsets: &Range<Offset>) -> Option<Self> {
        let (start, end) = (self.start.max(offsets.start), self.end.min(offsets.end));
        let share = |bytes: u64| {
            (u128::from(bytes) * (end - start) as u128 / (self.end - self.start) as u128) as u64
        };
        (start < end).then(|| Self {
            start,
            end,
            bytes: share(self.bytes),
            ..self
        })
    }

    /// The newest record's time, or the last upload's where records have none.
    pub(super) fn newest_ms(&self) -> i64 {
        if self.max_timestamp >= 0 {
            self.max_timestamp
        } else {
            self.last_ms
        }
    }
}

pub(super) fn encode_extents(id: LogId, extents: &[Extent]) -> Bytes {
    let mut out = Vec::new();
    encoding::seal(&mut out, EXTENTS_MAGIC, |out| {
        id.put(out);
        encoding::put_list(out, extents.iter(), |out, it| it.put(out));
    });
    out.into()
}

pub(super) fn decode_extents(id: LogId, mut bytes: &[u8]) -> Result<Vec<Extent>, Malformed> {
    let (owner, extents) =
        <(LogId, Vec<Extent>)>::get(&mut encoding::unseal(&mut bytes, EXTENTS_MAGIC)?)?;
    let is_ordered = extents
        .iter()
        .all(|it| Offset::ZERO <= it.start && it.start < it.end)
        && extents.windows(2).all(|it| it[0].end == it[1].start);
    match (owner == id, is_ordered) {
        (false, _) => Err(MISPLACED),
        (_, false) => Err(Malformed("its extents do not follow each other")),
        _ => Ok(extents),
    }
}

/// A block that is being filled.
pub(super) struct BlockBuilder {
    bytes: Vec<u8>,
    batches_start: usize,
    aborted: Vec<AbortedTxn>,
    /// The producers with aborted records here, and no marker after them.
    unmarked: BTreeSet<ProducerId>,
    pub(super) end: Offset,
    pub(super) max_timestamp: i64,
}

impl BlockBuilder {
    pub(super) fn new(id: LogId, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        encoding::begin_envelope(&mut bytes, BLOCK_MAGIC);
        id.put(&mut bytes);
        bytes.put_u32(0);
        Self {
            batches_start: bytes.len(),
            bytes,
            aborted: Vec::new(),
            unmarked: BTreeSet::new(),
            end: Offset::ZERO,
            max_timestamp: -1,
        }
    }

    pub(super) fn batch_bytes(&self) -> usize {
        self.bytes.len() - self.batches_start
    }

    /// A client skips a producer's records until an abort marker, which an unclean election can take away.
    pub(super) fn would_hide(&self, header: &BatchHeader) -> bool {
        !header.is_control()
            && header
                .producer_id
                .is_some_and(|it| self.unmarked.contains(&it))
    }

    pub(super) fn push(
        &mut self,
        header: &BatchHeader,
        batch: &[u8],
        aborted_in: Option<AbortedTxn>,
    ) {
        self.bytes.extend_from_slice(batch);
        self.aborted.extend(aborted_in);
        self.unmarked.extend(aborted_in.map(|it| it.producer_id));
        if let Some(producer) = header.producer_id.filter(|_| header.is_control()) {
            self.unmarked.remove(&producer);
        }
        (self.end, self.max_timestamp) = (
            header.next_offset(),
            self.max_timestamp.max(header.max_timestamp),
        );
    }

    pub(super) fn finish(mut self) -> Bytes {
        let len = self.batch_bytes() as u32;
        self.bytes[self.batches_start - 4..self.batches_start].copy_from_slice(&len.to_be_bytes());
        self.aborted
            .sort_unstable_by_key(|it| (it.producer_id, it.marker_offset));
        self.aborted.dedup();
        self.aborted.put(&mut self.bytes);
        encoding::end_envelope(&mut self.bytes, 0);
        self.bytes.into()
    }
}

/// Whole batches without gaps, and the aborted transactions that have records among them.
pub(super) fn decode_block(
    id: LogId,
    mut bytes: &[u8],
) -> Result<(&[u8], Vec<AbortedTxn>), Malformed> {
    let body = &mut encoding::unseal(&mut bytes, BLOCK_MAGIC)?;
    (LogId::get(body)? == id).then_some(()).ok_or(MISPLACED)?;
    let batches = encoding::get_sized(body)?;
    let (mut rest, mut next) = (batches, None);
    while !rest.is_empty() {
        let header = BatchHeader::parse(rest).ok().filter(|it| {
            it.last_offset_delta >= 0 && next.is_none_or(|next| it.base_offset == next)
        });
        let header = header.ok_or(Malformed("its batches do not follow each other"))?;
        encoding::take(&mut rest, header.size)?;
        next = Some(header.next_offset());
    }
    Ok((batches, Codec::get(body)?))
}

pub(crate) fn fuzz_object(body: &[u8]) {
    let Ok(id) = LogId::get(&mut &body[..]) else {
        return;
    };
    let sealed = |magic| {
        let mut out = Vec::new();
        encoding::seal(&mut out, magic, |out| out.put_slice(body));
        out
    };
    let _ = Owner::from_object(&sealed(OWNER_MAGIC));
    let _ = decode_block(id, &sealed(BLOCK_MAGIC));
    for extent in decode_extents(id, &sealed(EXTENTS_MAGIC)).unwrap_or_default() {
        extent.clipped(&(Offset(1)..Offset(1 << 40)));
    }
    ObjectId::of_key(0, &String::from_utf8_lossy(body));
}
