//! One shard's way to the cluster's store, and to those that it was restored from.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::cache::Cache;
use super::{Location, OWNER_KEY, ObjectId, Owner, OwnerEpoch, RemoteError, RemoteMetadata};
use crate::codec::encoding::Malformed;
use crate::io::{Budget, Host, ObjectStore, StoreAddress};
use crate::log::Options;
use crate::metrics::{self, Counter};
use crate::wire::Uuid;

/// With its envelope, a block fills half a chunk of memory.
const BLOCK_BYTES: usize = if cfg!(test) { 600 } else { 1 << 20 };
const OBJECT_BYTES_MAX: usize = if cfg!(test) { 2500 } else { 16 << 20 };
/// An upload fills two at once, and the log cleaner one.
const OBJECTS_AT_ONCE: usize = 4;
/// The store can have a new epoch before this node's metadata does.
const EPOCH_CHECKS_MAX: u32 = 50;
const EPOCH_RECHECK: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 20 });

/// What goes wrong with one is not mended by the other.
#[derive(Clone, Copy)]
enum Direction {
    Read,
    Write,
}

pub(crate) struct RemoteStorage {
    pub(super) host: Rc<dyn Host>,
    pub(super) cache: Cache,
    pub(crate) block_bytes: usize,
    pub(crate) object_bytes: usize,
    /// Objects that are being filled or sent.
    pub(super) objects: Rc<Budget>,
    own: RefCell<Option<StoreAddress>>,
    metadata: RefCell<Arc<RemoteMetadata>>,
    open: RefCell<BTreeMap<StoreAddress, Rc<dyn ObjectStore>>>,
    troubles: RefCell<[Option<Rc<str>>; 2]>,
}

/// `None` if nobody has claimed the store.
pub(crate) async fn read_owner(store: &dyn ObjectStore) -> io::Result<Option<Owner>> {
    match store.get(OWNER_KEY.into(), None).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => Owner::from_object(&found?).map(Some).map_err(|cause| {
            io::Error::other(format!("its object `{OWNER_KEY}` cannot be read: {cause}"))
        }),
    }
}

impl RemoteStorage {
    pub(in crate::log) fn new(host: Rc<dyn Host>, options: &Options) -> Rc<Self> {
        Rc::new(Self {
            host,
            cache: Cache::new(options),
            block_bytes: BLOCK_BYTES,
            object_bytes: (options.cold_cache_bytes / OBJECTS_AT_ONCE)
                .clamp(BLOCK_BYTES, OBJECT_BYTES_MAX),
            objects: Budget::new(OBJECTS_AT_ONCE),
            own: RefCell::default(),
            metadata: RefCell::default(),
            open: RefCell::default(),
            troubles: RefCell::default(),
        })
    }

    pub(crate) fn configure(&self, own: Option<StoreAddress>, metadata: Arc<RemoteMetadata>) {
        self.own.replace(own);
        self.metadata.replace(metadata);
    }

    pub(crate) fn own_store(&self) -> u16 {
        self.metadata.borrow().origins.len() as u16
    }

    pub(super) fn generation(&self) -> u64 {
        self.metadata.borrow().generation
    }

    pub(crate) fn address(&self) -> Option<StoreAddress> {
        self.own.borrow().clone()
    }

    /// Whether this node has a store, and the cluster has claimed one.
    pub(crate) fn can_upload(&self) -> bool {
        self.own.borrow().is_some() && self.metadata.borrow().store_id.is_some()
    }

    pub(in crate::log) fn memory_bytes(&self) -> usize {
        self.cache.bytes() + self.objects.used() * self.object_bytes
    }

    /// Why the last write failed, or else the last read.
    pub(crate) fn trouble(&self) -> Option<String> {
        self.troubles
            .borrow()
            .iter()
            .rev()
            .flatten()
            .next()
            .map(ToString::to_string)
    }

    /// After a partition is deleted, no later request would show that its trouble is over.
    pub(crate) fn forget_troubles(&self) {
        self.troubles.take();
    }

    fn address_of(&self, store: u16) -> Option<StoreAddress> {
        let origin = self
            .metadata
            .borrow()
            .origins
            .get(usize::from(store))
            .map(|it| it.address.clone());
        origin.or_else(|| self.own.borrow().clone())
    }

    fn open(&self, store: u16) -> io::Result<Rc<dyn ObjectStore>> {
        let address = self
            .address_of(store)
            .ok_or_else(|| io::Error::other("remote.storage.url is not set on this node"))?;
        let mut open = self.open.borrow_mut();
        if !open.contains_key(&address) {
            open.insert(address.clone(), self.host.object_store(address.clone())?);
        }
        Ok(open[&address].clone())
    }

    fn describe(&self, store: u16, what: &str, cause: impl std::fmt::Display) -> Rc<str> {
        let url = self
            .address_of(store)
            .map_or("the object store".to_owned(), |it| it.url);
        format!("cannot {what} {url}: {cause}").into()
    }

    fn note<T>(
        &self,
        direction: Direction,
        outcome: Result<T, RemoteError>,
    ) -> Result<T, RemoteError> {
        let trouble = outcome.as_ref().err().map(|it| it.to_string().into());
        metrics::add(Counter::RemoteRequests, 1);
        metrics::add(Counter::RemoteErrors, usize::from(trouble.is_some()));
        let before =
            std::mem::replace(&mut self.troubles.borrow_mut()[direction as usize], trouble);
        match (&outcome, before) {
            (Err(error @ RemoteError::Damaged(_)), _) | (Err(error), None) => {
                tracing::error!("{error}")
            }
            (Ok(_), Some(_)) => tracing::info!("the object store answers again"),
            _ => {}
        }
        outcome
    }

    /// Makes one request to the cluster's own store. Only a caller that has [`Self::check_owner`] may change it.
    pub(crate) async fn request<T>(
        &self,
        what: &str,
        call: impl AsyncFnOnce(&dyn ObjectStore) -> io::Result<T>,
    ) -> Result<T, RemoteError> {
        let store = self.own_store();
        let outcome = async { call(&*self.open(store)?).await }.await;
        self.note(
            Direction::Write,
            outcome.map_err(|cause| RemoteError::Unavailable(self.describe(store, what, cause))),
        )
    }

    /// For a small object in the cluster's own store.
    pub(crate) async fn exists(&self, key: &str) -> Result<bool, RemoteError> {
        let store = self.own_store();
        let outcome = match async { self.open(store)?.get(key.into(), None).await }.await {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(cause) => Err(RemoteError::Unavailable(self.describe(
                store,
                "read from",
                cause,
            ))),
        };
        self.note(Direction::Read, outcome)
    }

    /// Whether this cluster has written `epoch`, and not a copy of it.
    async fn knows(&self, epoch: OwnerEpoch) -> bool {
        let own = || self.metadata.borrow().owner_epoch;
        for _ in (0..EPOCH_CHECKS_MAX).take_while(|_| own().number < epoch.number) {
            self.host.sleep(EPOCH_RECHECK).await;
        }
        epoch.number < own().number || epoch == own()
    }

    /// Each round of writes asks again, since a directory can be unmounted or a bucket replaced.
    pub(crate) async fn check_owner(&self) -> Result<Owner, RemoteError> {
        let (store, expected) = (self.own_store(), self.metadata.borrow().store_id);
        let cause = match async { read_owner(&*self.open(store)?).await }.await {
            // This alone does not show that writes work again.
            Ok(Some(owner)) if Some(owner.store_id) == expected => {
                if self.knows(owner.epoch).await {
                    return self.note(Direction::Read, Ok(owner));
                }
                "another copy of the cluster has used it since this one's data was copied or backed up. To go on with this one, run `ringmill cluster recover` and give it a store of its own".to_owned()
            }
            Ok(Some(owner)) => format!(
                "it is not the store that this cluster claimed, and belongs to cluster {}",
                owner.cluster
            ),
            Ok(None) => format!(
                "it has no object `{OWNER_KEY}`, so it is not the store that this cluster claimed. Every node needs the same store"
            ),
            Err(cause) => cause.to_string(),
        };
        self.note(
            Direction::Write,
            Err(RemoteError::Unavailable(
                self.describe(store, "write to", cause),
            )),
        )
    }

    pub(crate) fn random_id(&self) -> Uuid {
        Uuid((u128::from(self.host.random()) << 64 | u128::from(self.host.random())).to_be_bytes())
    }

    pub(super) async fn put(&self, id: ObjectId, parts: Vec<Bytes>) -> Result<(), RemoteError> {
        let bytes = parts.iter().map(Bytes::len).sum();
        self.request("write to", async |it| it.put(id.key(), parts).await)
            .await?;
        metrics::add(Counter::RemoteUploadedBytes, bytes);
        Ok(())
    }

    pub(super) fn damaged(&self, at: Location, cause: impl std::fmt::Display) -> RemoteError {
        let what = format!("read {} at byte {} in", at.object.key(), at.position);
        RemoteError::Damaged(self.describe(at.object.store, &what, cause))
    }

    pub(super) async fn get<T>(
        &self,
        at: Location,
        decode: impl FnOnce(&Bytes) -> Result<T, Malformed>,
    ) -> Result<T, RemoteError> {
        let read = async {
            self.open(at.object.store)?
                .get(at.object.key(), Some(at.range()))
                .await
        };
        let outcome = match read.await {
            Ok(bytes) => {
                metrics::add(Counter::RemoteReadBytes, bytes.len());
                decode(&bytes).map_err(|cause| self.damaged(at, cause))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(self.damaged(at, "the object is missing"))
            }
            Err(cause) => Err(RemoteError::Unavailable(self.describe(
                at.object.store,
                "read from",
                cause,
            ))),
        };
        self.note(Direction::Read, outcome)
    }
}
