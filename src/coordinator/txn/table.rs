//! One coordinator's transactional ids. Some applications use a new id for each transaction, so
//! most ids are at rest, and those are kept packed.

use std::borrow::{Borrow, Cow};
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::state::{Transaction, TxnState};
use crate::replica::ProducerEpoch;
use crate::wire::{ProducerId, varint};

/// An id that is not at rest: its entries in three trees, which may be half empty.
const ACTIVE_BYTES: usize = 320;
/// A pointer in a tree that may be half empty, and the allocator's share.
const PACKED_OVERHEAD_BYTES: usize = 56;

/// The length of the fields in one byte, the fields as varints, and the id.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Packed(Box<[u8]>);

impl Packed {
    fn new(id: &str, transaction: &Transaction) -> Self {
        let previous = transaction.previous_producer;
        let fields = [
            transaction.producer.id.0,
            transaction.producer.epoch.into(),
            previous.is_some().into(),
            previous.map_or(0, |it| it.id.0),
            previous.map_or(0, |it| it.epoch.into()),
            transaction.state.number() as i64,
            transaction.metadata_version as i64,
            transaction.is_transaction_v2.into(),
            transaction.timeout_ms.into(),
            transaction.started_ms,
            transaction.updated_ms,
        ];
        let len: usize = fields.into_iter().map(varint::signed_size).sum();
        let mut bytes = Vec::with_capacity(1 + len + id.len());
        bytes.push(len as u8);
        fields
            .into_iter()
            .for_each(|it| varint::put_signed(&mut bytes, it));
        bytes.extend_from_slice(id.as_bytes());
        Self(bytes.into())
    }

    fn id_bytes(&self) -> &[u8] {
        &self.0[1 + usize::from(self.0[0])..]
    }

    fn id(&self) -> &str {
        str::from_utf8(self.id_bytes()).expect("it was packed from text")
    }

    fn transaction(&self) -> Transaction {
        let mut fields = &self.0[1..];
        let mut next = || varint::take_i64(&mut fields).expect("it was packed here");
        let producer = |id, epoch| ProducerEpoch {
            id: ProducerId(id),
            epoch: epoch as i16,
        };
        Transaction {
            producer: producer(next(), next()),
            previous_producer: (next() == 1).then_some(producer(next(), next())),
            state: TxnState::ALL[next() as usize].0,
            partitions: Default::default(),
            metadata_version: next() as u64,
            is_transaction_v2: next() == 1,
            timeout_ms: next() as i32,
            started_ms: next(),
            updated_ms: next(),
        }
    }

    fn size_in_memory(&self) -> usize {
        self.0.len() + PACKED_OVERHEAD_BYTES
    }
}

impl Borrow<[u8]> for Packed {
    fn borrow(&self) -> &[u8] {
        self.id_bytes()
    }
}

/// By id alone, since the table never holds two of one id.
impl Ord for Packed {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id_bytes().cmp(other.id_bytes())
    }
}

impl PartialOrd for Packed {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Table {
    active: BTreeMap<Rc<str>, Transaction>,
    at_rest: BTreeSet<Packed>,
    size_in_memory: usize,
}

/// What an id takes while it has a transaction. At rest it takes less.
pub(super) fn active_size(id: &str, transaction: &Transaction) -> usize {
    ACTIVE_BYTES + 2 * id.len() + transaction.partitions.size_in_memory()
}

impl Table {
    pub(super) fn len(&self) -> usize {
        self.active.len() + self.at_rest.len()
    }

    pub(super) fn size_in_memory(&self) -> usize {
        self.size_in_memory
    }

    pub(super) fn get(&self, id: &str) -> Option<Cow<'_, Transaction>> {
        let unpack = || Some(Cow::Owned(self.at_rest.get(id.as_bytes())?.transaction()));
        self.active.get(id).map(Cow::Borrowed).or_else(unpack)
    }

    /// `None` for an id at rest.
    pub(super) fn get_active(&self, id: &str) -> Option<&Transaction> {
        self.active.get(id)
    }

    pub(super) fn active_ids(&self) -> impl Iterator<Item = &Rc<str>> {
        self.active.keys()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, Cow<'_, Transaction>)> {
        let active = self
            .active
            .iter()
            .map(|(id, it)| (&**id, Cow::Borrowed(it)));
        active.chain(
            self.at_rest
                .iter()
                .map(|it| (it.id(), Cow::Owned(it.transaction()))),
        )
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<(Rc<str>, Transaction)> {
        if let Some((id, transaction)) = self.active.remove_entry(id) {
            self.size_in_memory -= active_size(&id, &transaction);
            return Some((id, transaction));
        }
        let packed = self.at_rest.take(id.as_bytes())?;
        self.size_in_memory -= packed.size_in_memory();
        Some((id.into(), packed.transaction()))
    }

    /// The id must not be in the table.
    pub(super) fn insert(&mut self, id: Rc<str>, transaction: Transaction) {
        if transaction.is_finished() && transaction.partitions.is_empty() {
            let packed = Packed::new(&id, &transaction);
            self.size_in_memory += packed.size_in_memory();
            self.at_rest.insert(packed);
        } else {
            self.size_in_memory += active_size(&id, &transaction);
            self.active.insert(id, transaction);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_back_what_was_put_in() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut table, mut model) = (Table::default(), BTreeMap::new());
        for _ in 0..20_000 {
            let id = ["", "a", "é", "ab"][rng.usize(0..4)].repeat(rng.usize(0..200));
            assert_eq!(table.get(&id).as_deref(), model.get(&id));
            assert_eq!(table.remove(&id).map(|it| it.1), model.remove(&id));
            let mut producer = || ProducerEpoch {
                id: ProducerId(rng.i64(..) >> rng.u8(0..64)),
                epoch: rng.i16(..),
            };
            let (producer, previous) = (producer(), producer());
            let transaction = Transaction {
                producer,
                previous_producer: rng.bool().then_some(previous),
                state: TxnState::ALL[rng.usize(0..6)].0,
                partitions: (0..rng.i32(0..2)).map(|index| ("t", index)).collect(),
                metadata_version: rng.u64(..),
                is_transaction_v2: rng.bool(),
                timeout_ms: rng.i32(..),
                started_ms: rng.i64(..),
                updated_ms: rng.i64(..),
            };
            table.insert(id.as_str().into(), transaction.clone());
            model.insert(id, transaction);
        }
        let listed = table
            .iter()
            .map(|(id, it)| (id.to_owned(), it.into_owned()));
        assert_eq!(BTreeMap::from_iter(listed), model);
        model.keys().for_each(|id| drop(table.remove(id)));
        assert_eq!((table.len(), table.size_in_memory()), (0, 0));
    }
}
