//! The thread on which every call to an object store runs. It starts with the first.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use crossbeam_queue::SegQueue;
use futures_channel::oneshot;
use object_store::PutMode;
use rustix::process::{getpid, setpriority_process};
use rustix::thread::{gettid, sched_getaffinity, sched_setaffinity};
use tokio::runtime::{Builder, Handle};

use super::backend::Backend;
use super::{ObjectStore, StoreAddress};
use crate::io::{Io, Notifier, spawn};

/// It shares its cores with the shards, whose clients are waiting.
const NICENESS: i32 = 10;
/// For a directory's files, and for resolving names.
const BLOCKING_THREADS_MAX: usize = 16;

fn start_runtime() -> io::Result<Handle> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(BLOCKING_THREADS_MAX)
        .thread_name("store-helper")
        .build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("store".into())
        .spawn(move || {
            // A thread inherits the core of the shard that starts it. It can also work there.
            let _ =
                sched_getaffinity(Some(getpid())).and_then(|cpus| sched_setaffinity(None, &cpus));
            let _ = setpriority_process(Some(gettid()), NICENESS);
            runtime.block_on(std::future::pending::<()>());
        })?;
    Ok(handle)
}

/// All shards share one client, and so its connections and its credentials.
fn backend(address: &StoreAddress) -> io::Result<Backend> {
    static OPEN: Mutex<BTreeMap<StoreAddress, Backend>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if !open.contains_key(address) {
        open.insert(address.clone(), Backend::open(address)?);
    }
    Ok(open[address].clone())
}

/// Calls `done` on the store's thread.
fn start<T: Send + 'static, F: Future<Output = io::Result<T>> + Send + 'static>(
    address: StoreAddress,
    call: impl FnOnce(Backend) -> F + Send + 'static,
    done: impl FnOnce(io::Result<T>) + Send + 'static,
) {
    static RUNTIME: OnceLock<io::Result<Handle>> = OnceLock::new();
    match RUNTIME.get_or_init(start_runtime) {
        Ok(runtime) => drop(
            runtime.spawn(async move { done(async move { call(backend(&address)?).await }.await) }),
        ),
        Err(error) => done(Err(io::Error::other(format!(
            "cannot start its thread: {error}"
        )))),
    }
}

trait Caller {
    fn call<T: Send + 'static, F: Future<Output = io::Result<T>> + Send + 'static>(
        &self,
        call: impl FnOnce(Backend) -> F + Send + 'static,
    ) -> Io<T>;
}

impl<C: Caller> ObjectStore for C {
    fn get(&self, key: String, range: Option<Range<u64>>) -> Io<Bytes> {
        self.call(|it| it.get(key, range))
    }

    fn put(&self, key: String, parts: Vec<Bytes>) -> Io<()> {
        self.call(|it| it.put(key, parts, PutMode::Overwrite))
    }

    fn put_if_absent(&self, key: String, bytes: Bytes) -> Io<()> {
        self.call(|it| it.put(key, vec![bytes], PutMode::Create))
    }

    fn list(&self, directory: &'static str) -> Io<Vec<String>> {
        self.call(move |it| it.list(directory))
    }

    fn delete(&self, keys: Vec<String>) -> Io<()> {
        self.call(|it| it.delete(keys))
    }

    fn delete_unfinished(&self, path: &'static str) -> Io<()> {
        self.call(move |it| it.delete_unfinished(path))
    }
}

type Delivery = Box<dyn FnOnce() + Send>;

pub(in crate::io) struct ShardStore {
    address: StoreAddress,
    finished: Arc<SegQueue<Delivery>>,
    notifier: Arc<Notifier>,
}

impl ShardStore {
    /// It leaves a task on the shard for good, so make one for each address.
    pub(in crate::io) fn new(address: StoreAddress) -> io::Result<Self> {
        let (finished, notifier) = (Arc::<SegQueue<Delivery>>::default(), Notifier::new()?);
        let (outcomes, served) = (finished.clone(), notifier.clone());
        spawn(async move {
            served
                .serve(|| std::iter::from_fn(|| outcomes.pop()).for_each(|deliver| deliver()))
                .await
        });
        Ok(Self {
            address,
            finished,
            notifier,
        })
    }
}

impl Caller for ShardStore {
    fn call<T: Send + 'static, F: Future<Output = io::Result<T>> + Send + 'static>(
        &self,
        call: impl FnOnce(Backend) -> F + Send + 'static,
    ) -> Io<T> {
        let ((reply, outcome), finished, notifier) = (
            oneshot::channel(),
            self.finished.clone(),
            self.notifier.clone(),
        );
        // The shard delivers the outcome, because wakers belong to its thread.
        start(self.address.clone(), call, move |it| {
            finished.push(Box::new(move || drop(reply.send(it))));
            notifier.notify();
        });
        Box::pin(async { outcome.await.map_err(io::Error::other)? })
    }
}

/// For commands. Each call ends before it returns its future.
pub(crate) struct BlockingStore(pub(crate) StoreAddress);

impl Caller for BlockingStore {
    fn call<T: Send + 'static, F: Future<Output = io::Result<T>> + Send + 'static>(
        &self,
        call: impl FnOnce(Backend) -> F + Send + 'static,
    ) -> Io<T> {
        let (reply, outcome) = std::sync::mpsc::channel();
        start(self.0.clone(), call, move |it| drop(reply.send(it)));
        Box::pin(std::future::ready(
            outcome.recv().map_err(io::Error::other).flatten(),
        ))
    }
}
