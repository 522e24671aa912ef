//! What a shard may ask of a machine, real or simulated.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::{Link, ObjectStore, Slice, SliceMut, StoreAddress};

/// An operation on the disk. Its error names the file.
pub(crate) type Io<T> = LocalBoxFuture<'static, io::Result<T>>;

pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) size: u64,
    pub(crate) is_dir: bool,
}

/// The size and free space of a filesystem.
pub(crate) struct Space {
    pub(crate) total_bytes: u64,
    /// What this process could still write.
    pub(crate) usable_bytes: u64,
}

/// Where [`Host::put`] puts its bytes.
#[derive(Clone, Copy)]
pub(crate) enum Put {
    /// In place of the contents, then syncs.
    Whole,
    /// In place of the contents, with no sync.
    Unsynced,
    /// At this position, then syncs.
    At(u64),
    /// At the end, with no sync.
    Append,
}

/// A change to a directory survives a power cut only after [`Host::sync_dir`].
pub(crate) trait Host {
    fn spawn(&self, task: LocalBoxFuture<'static, ()>);
    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()>;
    /// Wall-clock time since the Unix epoch.
    fn now_ms(&self) -> i64;
    fn random(&self) -> u64;
    /// Stays the same for as long as what was written and not synced is safe.
    fn boot_id(&self) -> String;
    /// Has no time limit of its own.
    fn connect(&self, host: String, port: u16) -> Io<Box<dyn Link>>;

    /// Makes no request. Call it once for each address.
    fn object_store(&self, address: StoreAddress) -> io::Result<Rc<dyn ObjectStore>>;
    /// Opens a file for direct I/O.
    fn open(&self, path: PathBuf, create: bool) -> Io<Rc<dyn File>>;
    /// Reads a small file through the page cache; `None` if it does not exist.
    fn get(&self, path: PathBuf) -> Io<Option<Vec<u8>>>;
    /// Writes to a small file through the page cache, creating it if need be.
    fn put(&self, path: PathBuf, place: Put, bytes: Vec<u8>) -> Io<()>;
    /// Stays the same when the file is written or renamed. A copy of it has another.
    fn file_id(&self, path: PathBuf) -> Io<u64>;
    /// Sorted by name; `None` if the directory does not exist.
    fn list(&self, dir: PathBuf) -> Io<Option<Vec<Entry>>>;
    fn space(&self, dir: PathBuf) -> Io<Space>;
    /// How much clients may still write. At zero, the disk counts as full.
    fn spare_bytes(&self) -> u64;
    /// After the disk had no room for records: frees some of the ballast. False if it cannot.
    fn release_ballast(&self) -> Io<bool>;
    /// Succeeds if the directory exists.
    fn create_dir(&self, dir: PathBuf) -> Io<()>;
    fn sync_dir(&self, dir: PathBuf) -> Io<()>;
    /// Syncs every file that this host has opened, and their directories, with one call. False if
    /// that cannot be relied on here, and each must be synced.
    fn sync_filesystem(&self) -> LocalBoxFuture<'static, bool>;
    fn rename(&self, from: PathBuf, to: PathBuf) -> Io<()>;
    /// Removes a file or a whole tree. Succeeds if there is none.
    fn remove(&self, path: PathBuf) -> Io<()>;
    /// Like `remove`, but slow enough not to hold up syncs. Nothing should wait for it.
    fn discard(&self, path: PathBuf) -> Io<()> {
        self.remove(path)
    }
}

/// A file open for direct I/O: positions, lengths and memory are block-aligned.
pub(crate) trait File {
    /// Fills the buffer; the result is shorter only where the file ends.
    fn read(self: Rc<Self>, position: u64, buffer: SliceMut) -> Io<Slice>;
    /// Writes all of `parts`. With `durable`, this write survives a power cut; earlier ones may not.
    fn write(self: Rc<Self>, position: u64, parts: Vec<Slice>, durable: bool) -> Io<()>;
    /// Makes the length, and every write that completed before this call, durable.
    fn sync(self: Rc<Self>) -> Io<()>;
    /// Extends the file with zeros from `from` to `to`, so that writes there need not.
    fn allocate(self: Rc<Self>, from: u64, to: u64) -> Io<()>;
    fn truncate(self: Rc<Self>, len: u64) -> Io<()>;
    fn size(&self) -> io::Result<u64>;
}

/// Durably replaces a small file: a crash leaves the old contents or the new.
pub(crate) async fn replace_file(host: &dyn Host, path: &Path, bytes: Vec<u8>) -> io::Result<()> {
    let temp_path = path.with_added_extension("new");
    host.put(temp_path.clone(), Put::Whole, bytes).await?;
    host.rename(temp_path, path.to_owned()).await?;
    host.sync_dir(path.parent().unwrap_or(path).to_owned())
        .await
}
