//! The real [`Host`]: data goes through the driver, directory operations through helper threads.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::LocalBoxFuture;

use super::deleter::FileDeleter;
use super::filesystem::Filesystem;
use super::space::{DiskSpace, Need, is_out_of_space};
use crate::io::driver::{self, Call, retry};
use crate::io::net::link::TcpLink;
use crate::io::net::resolver::Resolver;
use crate::io::runtime::blocking::ThreadPool;
use crate::io::store::{ObjectStore, ShardStore, StoreAddress};
use crate::io::{
    BLOCK, Entry, File, Host, Io, Link, PeerAuthenticator, Put, Slice, SliceMut, Socket, Space,
    system,
};

const IOVECS_MAX: usize = 1024;
const TMPFS_MAGIC: i64 = 0x0102_1994;
/// Descriptors come back as connections close, so a job that finds none retries.
const DESCRIPTOR_RETRIES: u32 = 600;
const DESCRIPTOR_RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Whether the filesystem under `file` really bypasses the page cache.
pub(crate) fn supports_direct_io(file: &Path) -> bool {
    let opened = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_DIRECT)
        .open(file);
    // tmpfs accepts the flag and ignores it.
    opened.is_ok_and(|file| rustix::fs::fstatfs(file).is_ok_and(|fs| fs.f_type != TMPFS_MAGIC))
}

fn with_context(action: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {action} {path:?}: {error}"))
}

fn unless<T>(kind: ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == kind => Ok(None),
        other => other.map(Some),
    }
}

/// Hides the kind of error, since a sync that is tried again can succeed with the data gone.
fn never_retried(synced: io::Result<()>) -> io::Result<()> {
    synced.map_err(|error| io::Error::other(error.to_string()))
}

/// Helper threads, and the space that they fall back on.
#[derive(Clone)]
struct Helpers(Rc<ThreadPool>, Option<Arc<DiskSpace>>);

/// `job` runs again after it has lacked a descriptor, disk space or an inode.
fn run_blocking<T: Send + 'static>(
    helpers: &Helpers,
    action: &'static str,
    path: PathBuf,
    job: impl Fn(&Path) -> io::Result<T> + Send + 'static,
) -> Io<T> {
    let Helpers(pool, space) = helpers.clone();
    let retrying_job = move || {
        let mut waits = 0..DESCRIPTOR_RETRIES;
        let frees_space = || {
            space
                .as_ref()
                .is_some_and(|it| it.release_ballast(Need::Bookkeeping))
        };
        loop {
            match job(&path) {
                Err(error)
                    if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
                        && waits.next().is_some() =>
                {
                    std::thread::sleep(DESCRIPTOR_RETRY_PAUSE);
                }
                Err(error) if is_out_of_space(&error) && frees_space() => {}
                outcome => return outcome.map_err(|error| with_context(action, &path, &error)),
            }
        }
    };
    Box::pin(async move { pool.run(retrying_job).await })
}

pub(crate) struct LinuxHost {
    direct_io: bool,
    filesystem: Option<Arc<Filesystem>>,
    space: Option<Arc<DiskSpace>>,
    authenticator: Option<Arc<dyn PeerAuthenticator>>,
    quick: Helpers,
    /// Discarding takes long, and must hold up nothing else.
    discards: Helpers,
    written_bytes: Arc<AtomicU64>,
    resolver: Rc<Resolver>,
}

impl LinuxHost {
    pub(crate) fn new(
        direct_io: bool,
        space: Option<Arc<DiskSpace>>,
        authenticator: Option<Arc<dyn PeerAuthenticator>>,
    ) -> io::Result<Self> {
        Ok(Self {
            direct_io,
            filesystem: None,
            quick: Helpers(ThreadPool::new(8)?, space.clone()),
            discards: Helpers(ThreadPool::new(1)?, space.clone()),
            written_bytes: Arc::default(),
            resolver: Resolver::new()?,
            space,
            authenticator,
        })
    }

    /// Lets [`Host::sync_filesystem`] work on the filesystem that holds this regular file.
    pub(crate) fn on_filesystem_of(mut self, file: &Path) -> io::Result<Self> {
        let filesystem =
            Filesystem::of(file).map_err(|error| with_context("open", file, &error))?;
        self.filesystem = Some(Arc::new(filesystem));
        Ok(self)
    }
}

impl Host for LinuxHost {
    fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        crate::io::spawn(task);
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        Box::pin(crate::io::sleep(duration))
    }

    fn now_ms(&self) -> i64 {
        crate::io::now_ms()
    }

    fn random(&self) -> u64 {
        u64::from_ne_bytes(system::random_bytes())
    }

    fn boot_id(&self) -> String {
        // Where the kernel does not tell, every start counts as a new boot.
        fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .unwrap_or_else(|_| self.random().to_string())
    }

    fn object_store(&self, address: StoreAddress) -> io::Result<Rc<dyn ObjectStore>> {
        Ok(Rc::new(ShardStore::new(address)?))
    }

    fn connect(&self, host: String, port: u16) -> Io<Box<dyn Link>> {
        let (resolver, authenticator) = (self.resolver.clone(), self.authenticator.clone());
        Box::pin(async move {
            let (address, mut attempt) = (resolver.find(&host, port).await?, 0);
            loop {
                let mut socket = Socket::connect(address).await?;
                let Some(authenticator) = &authenticator else {
                    return Ok(TcpLink::over(socket));
                };
                match authenticator.call(&mut socket, &host, attempt).await {
                    Err(_) if attempt + 1 < authenticator.attempts() => attempt += 1,
                    outcome => return outcome.map(|()| TcpLink::over(socket)),
                }
            }
        })
    }

    fn open(&self, path: PathBuf, create: bool) -> Io<Rc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(create);
        options.custom_flags(if self.direct_io { libc::O_DIRECT } else { 0 });
        let filesystem = self.filesystem.clone();
        let opening = run_blocking(&self.quick, "open", path.clone(), move |path| {
            let file = options.open(path)?;
            filesystem.iter().try_for_each(|it| it.note_opened(&file))?;
            Ok(file)
        });
        let (pool, written_bytes) = (self.quick.clone(), self.written_bytes.clone());
        Box::pin(async move {
            let file = Arc::new(opening.await?);
            Ok(Rc::new(DirectFile {
                file,
                path,
                pool,
                written_bytes,
            }) as Rc<dyn File>)
        })
    }

    fn get(&self, path: PathBuf) -> Io<Option<Vec<u8>>> {
        run_blocking(&self.quick, "read", path, |path| {
            unless(ErrorKind::NotFound, fs::read(path))
        })
    }

    fn file_id(&self, path: PathBuf) -> Io<u64> {
        run_blocking(&self.quick, "inspect", path, |path| {
            let details = fs::metadata(path)?;
            // Inode numbers are used again, and not every filesystem keeps the time of birth.
            let born = details.created().unwrap_or(UNIX_EPOCH);
            let born = born.duration_since(UNIX_EPOCH).unwrap_or_default();
            Ok(details.ino().rotate_left(32) ^ born.as_nanos() as u64)
        })
    }

    fn put(&self, path: PathBuf, place: Put, bytes: Vec<u8>) -> Io<()> {
        run_blocking(&self.quick, "write", path, move |path| {
            let mut options = OpenOptions::new();
            options.write(true).create(true);
            let (file, position) = match place {
                Put::Append => return options.append(true).open(path)?.write_all(&bytes),
                Put::Unsynced => return options.truncate(true).open(path)?.write_all(&bytes),
                Put::Whole => (options.truncate(true).open(path)?, 0),
                Put::At(position) => (options.open(path)?, position),
            };
            file.write_all_at(&bytes, position)?;
            never_retried(file.sync_data())
        })
    }

    fn list(&self, dir: PathBuf) -> Io<Option<Vec<Entry>>> {
        run_blocking(&self.quick, "list", dir, |dir| {
            let Some(listing) = unless(ErrorKind::NotFound, fs::read_dir(dir))? else {
                return Ok(None);
            };
            let mut entries = Vec::new();
            for entry in listing {
                let entry = entry?;
                let details = unless(ErrorKind::NotFound, fs::metadata(entry.path()))?;
                // A name that is not UTF-8 is none of ours.
                if let (Ok(name), Some(details)) = (entry.file_name().into_string(), details) {
                    entries.push(Entry {
                        name,
                        size: details.len(),
                        is_dir: details.is_dir(),
                    });
                }
            }
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(Some(entries))
        })
    }

    fn space(&self, dir: PathBuf) -> Io<Space> {
        run_blocking(&self.quick, "measure", dir, |dir| {
            let blocks = rustix::fs::statvfs(dir)?;
            Ok(Space {
                total_bytes: blocks.f_blocks.saturating_mul(blocks.f_frsize),
                usable_bytes: blocks.f_bavail.saturating_mul(blocks.f_frsize),
            })
        })
    }

    fn spare_bytes(&self) -> u64 {
        self.space.as_ref().map_or(u64::MAX, |it| it.spare_bytes())
    }

    fn release_ballast(&self) -> Io<bool> {
        let space = self.space.clone();
        run_blocking(&self.quick, "shorten", "the ballast".into(), move |_| {
            Ok(space
                .as_ref()
                .is_some_and(|it| it.release_ballast(Need::Records)))
        })
    }

    fn create_dir(&self, dir: PathBuf) -> Io<()> {
        run_blocking(&self.quick, "create", dir, |dir| {
            unless(ErrorKind::AlreadyExists, fs::create_dir(dir)).map(drop)
        })
    }

    fn sync_dir(&self, dir: PathBuf) -> Io<()> {
        run_blocking(&self.quick, "sync", dir, |dir| {
            never_retried(fs::File::open(dir)?.sync_all())
        })
    }

    fn sync_filesystem(&self) -> LocalBoxFuture<'static, bool> {
        let (pool, filesystem) = (self.quick.0.clone(), self.filesystem.clone());
        let sync = move || Ok(filesystem.is_some_and(|it| it.sync()));
        Box::pin(async move { pool.run(sync).await.unwrap_or(false) })
    }

    fn rename(&self, from: PathBuf, to: PathBuf) -> Io<()> {
        run_blocking(&self.quick, "rename", from, move |from| {
            fs::rename(from, &to)
        })
    }

    fn remove(&self, path: PathBuf) -> Io<()> {
        run_blocking(&self.quick, "remove", path, |path| {
            let removed = match fs::remove_file(path) {
                Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
                other => other,
            };
            unless(ErrorKind::NotFound, removed).map(drop)
        })
    }

    fn discard(&self, path: PathBuf) -> Io<()> {
        let deleter = FileDeleter {
            written_bytes: self.written_bytes.clone(),
            space: self.space.clone(),
        };
        run_blocking(&self.discards, "remove", path, move |path| {
            unless(ErrorKind::NotFound, deleter.remove(path)).map(drop)
        })
    }
}

struct DirectFile {
    file: Arc<fs::File>,
    path: PathBuf,
    pool: Helpers,
    written_bytes: Arc<AtomicU64>,
}

impl DirectFile {
    fn fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    fn check(&self, action: &str, result: io::Result<usize>) -> io::Result<usize> {
        result.map_err(|error| with_context(action, &self.path, &error))
    }
}

impl File for DirectFile {
    fn read(self: Rc<Self>, position: u64, mut buffer: SliceMut) -> Io<Slice> {
        Box::pin(async move {
            let mut filled = 0;
            while filled < buffer.len() && filled.is_multiple_of(BLOCK) {
                let rest = &mut buffer[filled..];
                let call = Call::Read {
                    fd: self.fd(),
                    position: position + filled as u64,
                    buffer: rest.as_mut_ptr(),
                    len: rest.len() as u32,
                };
                let result;
                // SAFETY: `buffer` keeps its chunk mapped, and `self` the descriptor open.
                (result, (buffer, _)) = unsafe { retry::run(call, (buffer, self.clone())) }.await;
                match self.check("read", result)? {
                    0 => break,
                    count => filled += count,
                }
            }
            Ok(buffer.freeze().slice(0..filled))
        })
    }

    fn write(self: Rc<Self>, mut position: u64, mut parts: Vec<Slice>, durable: bool) -> Io<()> {
        Box::pin(async move {
            while !parts.is_empty() {
                let iovecs: Vec<_> = (parts.iter().take(IOVECS_MAX))
                    .map(|part| libc::iovec {
                        iov_base: part.as_ptr().cast_mut().cast(),
                        iov_len: part.len(),
                    })
                    .collect();
                let call = Call::Write {
                    fd: self.fd(),
                    position,
                    iovecs: iovecs.as_ptr(),
                    count: iovecs.len() as u32,
                    durable,
                };
                let result;
                // SAFETY: the iovecs are on the heap, `parts` keep their chunks mapped, and
                // `self` the descriptor open.
                (result, (parts, ..)) =
                    unsafe { retry::run(call, (parts, iovecs, self.clone())) }.await;
                let nonzero = |count| {
                    if count == 0 {
                        Err(ErrorKind::WriteZero.into())
                    } else {
                        Ok(count)
                    }
                };
                let mut count = self.check("write", result.and_then(nonzero))?;
                position += count as u64;
                self.written_bytes.fetch_add(count as u64, Relaxed);
                parts.retain_mut(|part| {
                    let done = count.min(part.len());
                    count -= done;
                    if done > 0 && done < part.len() {
                        *part = part.slice(done..part.len());
                        return true;
                    }
                    done == 0
                });
            }
            Ok(())
        })
    }

    fn sync(self: Rc<Self>) -> Io<()> {
        Box::pin(async move {
            let call = Call::Sync { fd: self.fd() };
            // SAFETY: `self` keeps the descriptor open.
            let (result, file) = unsafe { driver::run(call, false, self) }.await;
            file.check("sync", result).map(drop)
        })
    }

    fn allocate(self: Rc<Self>, from: u64, to: u64) -> Io<()> {
        Box::pin(async move {
            let call = Call::Allocate {
                fd: self.fd(),
                position: from,
                len: to - from,
            };
            // SAFETY: `self` keeps the descriptor open.
            let (result, file) = unsafe { retry::run(call, self) }.await;
            // Without fallocate the writes extend the file, which is only slower.
            unless(ErrorKind::Unsupported, file.check("extend", result)).map(drop)
        })
    }

    fn truncate(self: Rc<Self>, len: u64) -> Io<()> {
        let file = self.file.clone();
        run_blocking(&self.pool, "truncate", self.path.clone(), move |_| {
            file.set_len(len)
        })
    }

    fn size(&self) -> io::Result<u64> {
        let details = self
            .file
            .metadata()
            .map_err(|error| with_context("inspect", &self.path, &error))?;
        Ok(details.len())
    }
}
