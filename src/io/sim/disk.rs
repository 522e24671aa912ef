//! The simulated [`Host`]. Every operation takes a random time, so they finish in any order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;

use super::content::Content;
use super::names::{Inode, Names};
use super::network::Network;
use super::scheduler::Scheduler;
use super::store::SimStore;
use crate::io::{BLOCK, Entry, File, Host, Io, Link, Put, Slice, SliceMut};
use crate::io::{ObjectStore, StoreAddress};

/// A kind of sync that is skipped, to show that the tests depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LostSync {
    /// Of files with this extension.
    File(&'static str),
    Directory,
}

pub(super) struct SimMachine {
    name: String,
    pub(super) scheduler: Rc<Scheduler>,
    network: Rc<Network>,
    boots: Cell<u32>,
    has_power: Cell<bool>,
    frozen_until_us: Cell<u64>,
    rng: RefCell<fastrand::Rng>,
    pub(super) names: RefCell<Names>,
    /// An inode that is not here is a directory.
    pub(super) files: RefCell<BTreeMap<Inode, Rc<RefCell<Content>>>>,
    /// One for all files.
    pub(super) file_id: Cell<u64>,
    lost_sync: Option<LostSync>,
    /// Counts down with each write and sync of an open file; the one that finds zero fails.
    operations_until_error: Cell<Option<u32>>,
    is_full: Cell<bool>,
    /// How much longer it takes to create a directory.
    create_dir_delay: Cell<Duration>,
}

#[derive(Clone)]
pub(crate) struct SimHost(pub(super) Rc<SimMachine>);

impl SimHost {
    pub(crate) fn new(seed: u64, lost_sync: Option<LostSync>) -> Self {
        Self::named("", seed, lost_sync, Rc::default(), Rc::default())
    }

    /// Another machine, on the same clock and network.
    pub(crate) fn neighbour(&self, name: &str) -> Self {
        let (scheduler, network) = (self.0.scheduler.clone(), self.0.network.clone());
        Self::named(name, self.random(), self.0.lost_sync, scheduler, network)
    }

    fn named(
        name: &str,
        seed: u64,
        lost_sync: Option<LostSync>,
        scheduler: Rc<Scheduler>,
        network: Rc<Network>,
    ) -> Self {
        Self(Rc::new(SimMachine {
            name: name.to_owned(),
            scheduler,
            network,
            boots: Cell::new(0),
            has_power: Cell::new(true),
            frozen_until_us: Cell::new(0),
            rng: RefCell::new(fastrand::Rng::with_seed(seed)),
            names: RefCell::default(),
            files: RefCell::default(),
            file_id: Cell::new(seed),
            lost_sync,
            operations_until_error: Cell::new(None),
            is_full: Cell::new(false),
            create_dir_delay: Cell::default(),
        }))
    }

    /// Runs `main` and all other tasks, for at most `steps_max` steps.
    pub(crate) fn run<T: 'static>(
        &self,
        steps_max: u32,
        main: impl Future<Output = T> + 'static,
    ) -> Option<T> {
        let outcome = Rc::new(Cell::new(None));
        let finish = outcome.clone();
        self.spawn(Box::pin(async move { finish.set(Some(main.await)) }));
        let outcome = (0..steps_max).find_map(|_| {
            self.0.scheduler.step();
            outcome.take()
        });
        Scheduler::leave();
        outcome
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn network(&self) -> &Network {
        &self.0.network
    }

    pub(crate) fn now_us(&self) -> u64 {
        self.0.scheduler.now_us.get()
    }

    pub(crate) fn now(&self) -> Instant {
        // Late enough that no deadline worked out backwards lies before the clock's start.
        static START: LazyLock<Instant> =
            LazyLock::new(|| Instant::now() + Duration::from_hours(1));
        *START + Duration::from_micros(self.now_us())
    }

    /// From 0 to 1.
    pub(super) fn chance(&self) -> f64 {
        self.0.rng.borrow_mut().f64()
    }

    pub(super) fn has_power(&self) -> bool {
        self.0.has_power.get()
    }

    pub(crate) fn freeze(&self, duration: Duration) {
        (self.0.frozen_until_us).set(self.now_us() + duration.as_micros() as u64);
    }

    pub(super) fn frozen_until_us(&self) -> u64 {
        self.0.frozen_until_us.get()
    }

    /// Leaves the machine an empty disk. Nothing may be running on it.
    pub(crate) fn wipe(&self) {
        drop((self.0.names.take(), self.0.files.take()));
    }

    /// Ends the process. The disk keeps what it was given, synced or not.
    pub(crate) fn kill(&self) {
        tracing::trace!(has_power = self.has_power(), "kill");
        self.0.scheduler.drop_tasks_of(self);
        self.0.frozen_until_us.set(0);
        self.0.operations_until_error.set(None);
        self.0
            .files
            .borrow()
            .values()
            .for_each(|file| file.borrow_mut().forget_writers());
    }

    pub(crate) fn cut_power(&self) {
        self.0.has_power.set(false);
        self.kill();
        self.leave_network();
        self.0.has_power.set(true);
        self.0.boots.update(|boots| boots + 1);
        let rng = &mut self.0.rng.borrow_mut();
        let mut chance = || [0.0, 0.1, 0.5, 0.9, 0.99][rng.usize(..5)];
        let (for_names, for_sectors) = (chance(), chance());
        self.0.names.borrow_mut().cut_power(rng, for_names);
        self.0
            .files
            .borrow()
            .values()
            .for_each(|file| file.borrow_mut().cut_power(rng, for_sectors));
    }

    pub(crate) fn fail_after(&self, operations: u32) {
        self.0.operations_until_error.set(Some(operations));
    }

    pub(crate) fn set_full(&self, is_full: bool) {
        self.0.is_full.set(is_full);
    }

    pub(crate) fn delay_create_dir(&self, by: Duration) {
        self.0.create_dir_delay.set(by);
    }

    /// Changes a file's bytes behind the broker's back.
    pub(crate) fn tamper(&self, path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
        edit(
            &mut self
                .open_now(path, false)
                .unwrap()
                .content
                .borrow_mut()
                .bytes,
        );
    }

    pub(crate) fn delay(&self) -> impl Future<Output = ()> + use<> {
        let rng = &mut self.0.rng.borrow_mut();
        let limit = if rng.u8(..20) == 0 { 5000 } else { 200 };
        self.0.scheduler.sleep(rng.u64(1..limit))
    }

    /// `action` takes effect at some moment between the call and its return.
    fn later<T>(&self, action: impl AsyncFnOnce(&Self) -> io::Result<T> + 'static) -> Io<T> {
        let host = self.clone();
        Box::pin(async move {
            host.delay().await;
            let outcome = action(&host).await;
            host.delay().await;
            outcome
        })
    }

    fn open_now(&self, path: &Path, create: bool) -> io::Result<SimFile> {
        let (mut names, mut files) = (self.0.names.borrow_mut(), self.0.files.borrow_mut());
        if create && names.find(path).is_err() {
            tracing::trace!(?path, "create");
            let inode = self.0.scheduler.next_id();
            names.relink(inode, None, Some(path))?;
            files.insert(inode, Rc::default());
        }
        let skips_sync = matches!(self.0.lost_sync, Some(LostSync::File(extension)) if path.extension() == Some(extension.as_ref()));
        Ok(SimFile {
            host: self.clone(),
            content: files[&names.find(path)?].clone(),
            skips_sync,
        })
    }

    fn maybe_fail(&self) -> io::Result<()> {
        let left = self.0.operations_until_error.get();
        self.0
            .operations_until_error
            .set(left.and_then(|left| left.checked_sub(1)));
        if left == Some(0) {
            Err(io::Error::other("simulated disk error"))
        } else {
            Ok(())
        }
    }
}

impl Host for SimHost {
    fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        self.0.scheduler.spawn(self.clone(), task);
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        Box::pin(
            self.0
                .scheduler
                .sleep(duration.as_nanos().div_ceil(1000) as u64),
        )
    }

    fn now_ms(&self) -> i64 {
        1_000_000 + (self.0.scheduler.now_us.get() / 1000) as i64
    }

    fn spare_bytes(&self) -> u64 {
        if self.0.is_full.get() { 0 } else { u64::MAX }
    }

    fn release_ballast(&self) -> Io<bool> {
        Box::pin(async { Ok(false) })
    }

    fn random(&self) -> u64 {
        self.0.rng.borrow_mut().u64(..)
    }

    fn boot_id(&self) -> String {
        self.0.boots.get().to_string()
    }

    fn object_store(&self, address: StoreAddress) -> io::Result<Rc<dyn ObjectStore>> {
        Ok(Rc::new(SimStore {
            host: self.clone(),
            bucket: self.network().bucket(&address.url),
        }))
    }

    fn connect(&self, host: String, _: u16) -> Io<Box<dyn Link>> {
        Box::pin(self.clone().dial(host))
    }

    fn open(&self, path: PathBuf, create: bool) -> Io<Rc<dyn File>> {
        self.later(async move |host| Ok(Rc::new(host.open_now(&path, create)?) as Rc<dyn File>))
    }

    fn get(&self, path: PathBuf) -> Io<Option<Vec<u8>>> {
        self.later(async move |host| {
            Ok(host
                .open_now(&path, false)
                .ok()
                .map(|file| file.content.borrow().bytes.clone()))
        })
    }

    fn file_id(&self, _: PathBuf) -> Io<u64> {
        self.later(async move |host| Ok(host.0.file_id.get()))
    }

    fn put(&self, path: PathBuf, place: Put, bytes: Vec<u8>) -> Io<()> {
        self.later(async move |host| {
            let file = host.open_now(&path, true)?;
            {
                let mut content = file.content.borrow_mut();
                if matches!(place, Put::Whole | Put::Unsynced) {
                    content.set_len(0);
                }
                let position = if let Put::At(position) = place {
                    position as usize
                } else {
                    content.bytes.len()
                };
                let write = content.begin_write(position, &bytes);
                content.end_write(write);
            }
            if !matches!(place, Put::Append | Put::Unsynced) {
                file.sync_now().await;
            }
            Ok(())
        })
    }

    fn list(&self, dir: PathBuf) -> Io<Option<Vec<Entry>>> {
        self.later(async move |host| {
            let (names, files) = (host.0.names.borrow(), host.0.files.borrow());
            let entry = |(name, inode): (&str, Inode)| {
                let size = files
                    .get(&inode)
                    .map(|file| file.borrow().bytes.len() as u64);
                Entry {
                    name: name.to_owned(),
                    size: size.unwrap_or(0),
                    is_dir: size.is_none(),
                }
            };
            Ok(names
                .find(&dir)
                .ok()
                .map(|dir| names.list(dir).map(entry).collect()))
        })
    }

    fn space(&self, _: PathBuf) -> Io<crate::io::Space> {
        self.later(async |_| Err(io::ErrorKind::Unsupported.into()))
    }

    fn create_dir(&self, dir: PathBuf) -> Io<()> {
        self.later(async move |host| {
            if host.0.names.borrow().find(&dir).is_err() {
                host.sleep(host.0.create_dir_delay.get()).await;
            }
            let mut names = host.0.names.borrow_mut();
            if names.find(&dir).is_ok() {
                Ok(())
            } else {
                names.relink(host.0.scheduler.next_id(), None, Some(&dir))
            }
        })
    }

    fn sync_dir(&self, dir: PathBuf) -> Io<()> {
        self.later(async move |host| {
            tracing::trace!(?dir, "sync_dir");
            let (dir, before) = (
                host.0.names.borrow().find(&dir)?,
                host.0.names.borrow().changes,
            );
            host.delay().await;
            if host.0.lost_sync != Some(LostSync::Directory) {
                host.0.names.borrow_mut().sync(dir, before);
            }
            Ok(())
        })
    }

    fn sync_filesystem(&self) -> LocalBoxFuture<'static, bool> {
        let host = self.clone();
        Box::pin(async move {
            host.delay().await;
            let covered = |(inode, file): (&Inode, &Rc<RefCell<Content>>)| {
                (*inode, file.borrow().completed())
            };
            let files = Vec::from_iter(host.0.files.borrow().iter().map(covered));
            let names_before = host.0.names.borrow().changes;
            host.delay().await;
            if host.0.lost_sync.is_some() || host.chance() < 0.1 {
                return false;
            }
            tracing::trace!("sync_filesystem");
            for (inode, covered) in files {
                host.0.files.borrow()[&inode].borrow_mut().sync(covered);
            }
            host.0.names.borrow_mut().sync_before(names_before);
            true
        })
    }

    fn rename(&self, from: PathBuf, to: PathBuf) -> Io<()> {
        self.later(async move |host| {
            let mut names = host.0.names.borrow_mut();
            tracing::trace!(?from, ?to, "rename");
            let inode = names.find(&from)?;
            names.relink(inode, Some(&from), Some(&to))
        })
    }

    fn remove(&self, path: PathBuf) -> Io<()> {
        self.later(async move |host| {
            tracing::trace!(?path, "remove");
            let mut names = host.0.names.borrow_mut();
            names
                .find(&path)
                .map_or(Ok(()), |inode| names.relink(inode, Some(&path), None))
        })
    }
}

struct SimFile {
    host: SimHost,
    content: Rc<RefCell<Content>>,
    skips_sync: bool,
}

impl SimFile {
    async fn sync_now(&self) {
        let covered = self.content.borrow().completed();
        self.host.delay().await;
        if !self.skips_sync {
            self.content.borrow_mut().sync(covered);
        }
    }
}

fn assert_aligned(position: u64, memory: &[u8]) {
    let values = [position as usize, memory.len(), memory.as_ptr().addr()];
    assert!(
        values.iter().all(|value| value % BLOCK == 0),
        "direct I/O is not aligned: {values:?}"
    );
}

impl File for SimFile {
    fn read(self: Rc<Self>, position: u64, mut buffer: SliceMut) -> Io<Slice> {
        assert_aligned(position, &buffer);
        self.host.clone().later(async move |_| {
            let content = self.content.borrow();
            let held = content.bytes.get(position as usize..).unwrap_or_default();
            let len = held.len().min(buffer.len());
            buffer[..len].copy_from_slice(&held[..len]);
            Ok(buffer.freeze().slice(0..len))
        })
    }

    fn write(self: Rc<Self>, position: u64, parts: Vec<Slice>, durable: bool) -> Io<()> {
        parts.iter().for_each(|part| assert_aligned(position, part));
        let host = self.host.clone();
        Box::pin(async move {
            host.delay().await;
            let mut bytes = parts
                .iter()
                .map(|part| &part[..])
                .collect::<Vec<_>>()
                .concat();
            let outcome = host.maybe_fail();
            if outcome.is_err() {
                bytes.truncate(bytes.len() / 2);
            }
            let write = self
                .content
                .borrow_mut()
                .begin_write(position as usize, &bytes);
            host.delay().await;
            let mut content = self.content.borrow_mut();
            content.end_write(write);
            if durable && outcome.is_ok() && !self.skips_sync {
                content.sync((write..=write, Vec::new()));
            }
            outcome
        })
    }

    fn sync(self: Rc<Self>) -> Io<()> {
        Box::pin(async move {
            self.host.maybe_fail()?;
            self.sync_now().await;
            self.host.delay().await;
            Ok(())
        })
    }

    fn allocate(self: Rc<Self>, _: u64, to: u64) -> Io<()> {
        self.host.clone().later(async move |_| {
            let mut content = self.content.borrow_mut();
            let len = content.bytes.len().max(to as usize);
            content.set_len(len);
            Ok(())
        })
    }

    fn truncate(self: Rc<Self>, len: u64) -> Io<()> {
        self.host.clone().later(async move |_| {
            self.content.borrow_mut().set_len(len as usize);
            Ok(())
        })
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.content.borrow().bytes.len() as u64)
    }
}
