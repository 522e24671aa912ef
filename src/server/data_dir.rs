//! Claims the data directory: its lock, its format version and its node.

use std::fs::{self, DirEntry, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::time::{Duration, Instant};

use super::ServeError;
use crate::config::text::decode;
use crate::io::{is_out_of_space, supports_direct_io};
use crate::log::layout::{FORMAT_FILE, JOURNAL_DIR, METADATA_FILE};
use crate::wire::BrokerId;

const FORMAT: u32 = 2;
const FORMAT_OLDEST: u32 = 1;
/// What [`replace_file`] leaves if the first start is interrupted.
const FORMAT_TEMPORARY: &str = "format.new";
const FORMAT_BYTES_MAX: u64 = 64;
pub(crate) const LOCK_FILE: &str = "lock";
pub(crate) const FENCE_WAIT_MAX: Duration = Duration::from_secs(30);

/// Keeps brokers and offline commands out of a data directory until it is dropped.
pub(crate) struct DirLock {
    /// A second lock, held by the io_uring rings. A killed broker's writes can outlive its process,
    /// and must not overwrite what the next broker has recovered.
    pub(crate) fence: File,
    _lock: File,
}

impl DirLock {
    /// `dir` must exist, and be ringmill's or unused. Otherwise this fails without creating
    /// anything.
    pub(crate) fn take(dir: &Path) -> Result<Self, ServeError> {
        let unwritable = |cause| ServeError::unwritable(dir, cause);
        if dir.join("meta.properties").exists() {
            return Err(ServeError::KafkaDirectory(dir.to_owned()));
        }
        if read_format(dir)?.is_none() {
            check_unused(dir)?;
        }
        let lock = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(dir.join(LOCK_FILE))
            .map_err(unwritable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => ServeError::Locked(dir.to_owned()),
            TryLockError::Error(cause) => unwritable(cause),
        })?;
        rustix::fs::access(dir, rustix::fs::Access::WRITE_OK)
            .map_err(|cause| unwritable(cause.into()))?;

        let fence = File::open(dir).map_err(unwritable)?;
        let deadline = Instant::now() + FENCE_WAIT_MAX;
        while matches!(fence.try_lock(), Err(TryLockError::WouldBlock)) {
            if Instant::now() > deadline {
                return Err(ServeError::Locked(dir.to_owned()));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Self { fence, _lock: lock })
    }
}

pub(crate) struct DataDir {
    pub(crate) direct_io: bool,
    pub(crate) lock: DirLock,
}

impl DataDir {
    /// Afterwards the directory has the current format, which earlier releases refuse.
    pub(crate) fn open(dir: &Path, node_id: BrokerId) -> Result<Self, ServeError> {
        let unwritable = |cause| ServeError::unwritable(dir, cause);
        create_durably(dir).map_err(unwritable)?;
        let lock = DirLock::take(dir)?;
        match read_format(dir)? {
            None => write_format(dir, node_id).map_err(unwritable)?,
            Some(Format { owner, .. }) if owner != node_id => {
                let dir = dir.to_owned();
                return Err(ServeError::OtherNode { dir, owner });
            }
            Some(Format { version, .. }) if version < FORMAT => {
                upgrade_format(dir, node_id).map_err(unwritable)?;
                tracing::info!(
                    ?dir,
                    "the data directory now has format {FORMAT}, which earlier releases cannot open"
                );
            }
            Some(_) => {}
        }

        let direct_io = supports_direct_io(&dir.join(FORMAT_FILE));
        if !direct_io {
            tracing::warn!(
                ?dir,
                "this filesystem has no direct I/O, so data goes through the page cache; ext4 and XFS have it"
            );
        }
        Ok(Self { direct_io, lock })
    }
}

/// Whether the entry was left by `mkfs` or by an interrupted first start.
fn is_harmless(entry: &DirEntry) -> bool {
    entry
        .metadata()
        .is_ok_and(|it| match entry.file_name().to_str() {
            Some("lost+found") => it.is_dir(),
            Some(LOCK_FILE) => it.is_file() && it.len() == 0,
            Some(FORMAT_TEMPORARY) => it.is_file() && it.len() <= FORMAT_BYTES_MAX,
            _ => false,
        })
}

/// Recovery deletes and replaces files by name, so the directory must hold no one else's files.
fn check_unused(dir: &Path) -> Result<(), ServeError> {
    let unwritable = |cause| ServeError::unwritable(dir, cause);
    for entry in fs::read_dir(dir).map_err(unwritable)? {
        let entry = entry.map_err(unwritable)?;
        if !is_harmless(&entry) {
            let was_ours = dir.join(METADATA_FILE).is_file() || dir.join(JOURNAL_DIR).is_dir();
            let (dir, name) = (dir.to_owned(), entry.file_name());
            return Err(match was_ours {
                true => ServeError::LostFormatFile { dir, known: FORMAT },
                false => ServeError::ForeignDirectory { dir, name },
            });
        }
    }
    Ok(())
}

/// The contents of the `format` file.
struct Format {
    version: u32,
    owner: BrokerId,
}

impl Format {
    fn parse(dir: &Path, bytes: &[u8]) -> Result<Self, ServeError> {
        let bad = || ServeError::BadFormatFile(dir.join(FORMAT_FILE));
        let text = decode(bytes).map_err(|_| bad())?;
        let field = |name: &str| {
            let value = text
                .lines()
                .find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(' '));
            value.map(str::trim).ok_or_else(bad)
        };
        let version = match field("format")?.parse() {
            Ok(found @ FORMAT_OLDEST..=FORMAT) => found,
            Ok(found) if found > FORMAT => {
                return Err(ServeError::NewerFormat {
                    dir: dir.to_owned(),
                    found,
                    known: FORMAT,
                });
            }
            _ => return Err(bad()),
        };
        let owner = field("node-id")?.parse().map_err(|_| bad())?;
        Ok(Self { version, owner })
    }
}

fn read_format(dir: &Path) -> Result<Option<Format>, ServeError> {
    match fs::read(dir.join(FORMAT_FILE)) {
        Ok(bytes) => Format::parse(dir, &bytes).map(Some),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(ServeError::unwritable(dir, cause)),
    }
}

/// The node that a format file names. Fails unless this release supports that format.
pub(crate) fn owner_of(dir: &Path, format_file: &[u8]) -> Result<BrokerId, ServeError> {
    Format::parse(dir, format_file).map(|format| format.owner)
}

/// Creates `dir` and its missing parents, so that a power cut cannot take them away again.
fn create_durably(dir: &Path) -> io::Result<()> {
    let missing: Vec<_> = dir
        .ancestors()
        .take_while(|path| !path.as_os_str().is_empty() && !path.exists())
        .collect();
    fs::create_dir_all(dir)?;
    if !missing.is_empty() {
        // Deny access to others: the directory holds every record, and the salted passwords.
        let mode = fs::metadata(dir)?.permissions().mode();
        fs::set_permissions(dir, fs::Permissions::from_mode(mode & !0o007))?;
    }
    missing
        .into_iter()
        .try_for_each(|created| File::open(created.join(".."))?.sync_all())
}

fn format_text(node_id: BrokerId) -> String {
    format!("format {FORMAT}\nnode-id {node_id}\n")
}

/// Replaces `name` in `dir` atomically and durably, by way of `name.new`.
pub(crate) fn replace_file(dir: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let path = dir.join(name);
    let temporary = path.with_added_extension("new");
    let mut file = File::create(&temporary)?;
    // The broker must be able to write what root has recovered.
    if rustix::process::geteuid().is_root()
        && let Ok(owner) = fs::metadata(dir.join(FORMAT_FILE))
    {
        fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    }
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(temporary, path)?;
    File::open(dir)?.sync_all()
}

/// Durably marks the directory as this node's.
fn write_format(dir: &Path, node_id: BrokerId) -> io::Result<()> {
    replace_file(dir, FORMAT_FILE, format_text(node_id).as_bytes())
}

/// A full disk has no room for a temporary file, so then write in place. Only one digit changes,
/// which a crash cannot tear.
fn upgrade_format(dir: &Path, node_id: BrokerId) -> io::Result<()> {
    let (path, text) = (dir.join(FORMAT_FILE), format_text(node_id));
    match write_format(dir, node_id) {
        Err(error) if is_out_of_space(&error) && path.metadata()?.len() == text.len() as u64 => {
            let mut file = File::options().write(true).open(path)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()
        }
        outcome => outcome,
    }
}
