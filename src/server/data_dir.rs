//! Claims the data directory: its lock, its format version and its node.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::ServeError;
use crate::io::supports_direct_io;
use crate::log::layout::FORMAT_FILE;

const FORMAT: u32 = 1;
pub(crate) const LOCK_FILE: &str = "lock";
pub(crate) const FENCE_WAIT_MAX: Duration = Duration::from_secs(30);

pub(super) struct DataDir {
    pub(super) direct_io: bool,
    /// A second lock, which the rings hold. A killed broker's writes can outlive its
    /// process, and must not land on what the next one has recovered.
    pub(super) fence: File,
    _lock: File,
}

impl DataDir {
    pub(super) fn open(dir: &Path, node_id: i32) -> Result<Self, ServeError> {
        let unwritable = |cause| ServeError::Unwritable {
            dir: dir.to_owned(),
            cause,
        };
        if dir.join("meta.properties").exists() {
            return Err(ServeError::KafkaDirectory(dir.to_owned()));
        }
        create_durably(dir).map_err(unwritable)?;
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

        let file = dir.join(FORMAT_FILE);
        let text = match fs::read(&file) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                format(dir, node_id).map_err(unwritable)?
            }
            Err(cause) => return Err(unwritable(cause)),
        };
        let owner = owner_of(dir, &text)?;
        if owner != node_id {
            return Err(ServeError::OtherNode {
                dir: dir.to_owned(),
                owner,
            });
        }

        let direct_io = supports_direct_io(&file);
        if !direct_io {
            tracing::warn!(
                ?dir,
                "this filesystem has no direct I/O, so data goes through the page cache; ext4 and XFS have it"
            );
        }
        Ok(Self {
            direct_io,
            fence,
            _lock: lock,
        })
    }
}

/// The node that the text of a format file names, if the format is ours.
pub(crate) fn owner_of(dir: &Path, text: &str) -> Result<i32, ServeError> {
    let file = dir.join(FORMAT_FILE);
    let field = |name: &str| {
        let value = text
            .trim_start_matches('\u{feff}')
            .lines()
            .find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(' '));
        value
            .map(str::trim)
            .ok_or_else(|| ServeError::BadFormatFile(file.clone()))
    };
    match field("format")?.parse() {
        Ok(FORMAT) => {}
        Ok(found) if found > FORMAT => {
            return Err(ServeError::NewerFormat {
                dir: dir.to_owned(),
                found,
                known: FORMAT,
            });
        }
        _ => return Err(ServeError::BadFormatFile(file)),
    }
    field("node-id")?
        .parse()
        .map_err(|_| ServeError::BadFormatFile(file.clone()))
}

/// Creates `dir` and its missing parents, so that a power cut cannot take them away again.
fn create_durably(dir: &Path) -> io::Result<()> {
    let missing: Vec<_> = dir
        .ancestors()
        .take_while(|path| !path.as_os_str().is_empty() && !path.exists())
        .collect();
    fs::create_dir_all(dir)?;
    if !missing.is_empty() {
        // It holds every record, and the users' salted passwords.
        let mode = fs::metadata(dir)?.permissions().mode();
        fs::set_permissions(dir, fs::Permissions::from_mode(mode & !0o007))?;
    }
    missing
        .into_iter()
        .try_for_each(|created| File::open(created.join(".."))?.sync_all())
}

/// Marks a new directory as this node's, and returns the format file's text.
fn format(dir: &Path, node_id: i32) -> io::Result<String> {
    let text = format!("format {FORMAT}\nnode-id {node_id}\n");
    let draft = dir.join(FORMAT_FILE).with_added_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, dir.join(FORMAT_FILE))?;
    File::open(dir)?.sync_all()?;
    Ok(text)
}
