//! Object storage: S3 and its likes, GCS, Azure, or a directory.

mod backend;
mod thread;

use std::ops::Range;

use bytes::Bytes;

pub(crate) use self::thread::BlockingStore;
pub(in crate::io) use self::thread::ShardStore;
use super::Io;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StoreAddress {
    pub(crate) url: String,
    pub(crate) endpoint: Option<String>,
}

/// Keys are relative to the address. No error holds a credential.
pub(crate) trait ObjectStore {
    /// Fails with `NotFound` only if the store says that there is no such object.
    fn get(&self, key: String, range: Option<Range<u64>>) -> Io<Bytes>;
    /// Once it succeeds, the object is whole and durable. After an error it may yet appear.
    fn put(&self, key: String, parts: Vec<Bytes>) -> Io<()>;
    /// Like `put`, but leaves an existing object as it is.
    fn put_if_absent(&self, key: String, bytes: Bytes) -> Io<()>;
    /// The keys that begin with `directory` and a slash, in any order.
    fn list(&self, directory: &'static str) -> Io<Vec<String>>;
    /// An object that is missing counts as deleted.
    fn delete(&self, keys: Vec<String>) -> Io<()>;
    /// Deletes what a crash during a `put` has left, which `list` does not show. `path` is a
    /// directory, or one object.
    fn delete_unfinished(&self, _path: &'static str) -> Io<()> {
        Box::pin(std::future::ready(Ok(())))
    }
}
