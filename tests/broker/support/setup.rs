//! A data directory and the flags to serve it with. It outlives the processes started from it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};

use tempfile::TempDir;

use super::{Broker, Topic};

/// Bounds memory, locked memory and disk however many threads the test harness uses.
const SCRATCH_DIRS_MAX: usize = 4;
const MEMORY_MIB_PER_SHARD: usize = 64;
const ANY_PORT: &str = "127.0.0.1:0";

static SCRATCH_DIRS: Mutex<usize> = Mutex::new(0);
static SCRATCH_FREED: Condvar = Condvar::new();

/// A directory that is removed when its last user is gone. A test holds one at a time.
pub struct Scratch(TempDir);

impl Scratch {
    fn new_in(parent: &Path) -> Self {
        let dir = TempDir::with_prefix_in("broker-", parent).unwrap();
        let count = SCRATCH_DIRS.lock().unwrap();
        *SCRATCH_FREED
            .wait_while(count, |count| *count == SCRATCH_DIRS_MAX)
            .unwrap() += 1;
        Self(dir)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        *SCRATCH_DIRS.lock().unwrap() -= 1;
        SCRATCH_FREED.notify_one();
    }
}

#[derive(Clone)]
pub struct Setup {
    scratch: Arc<Scratch>,
    pub data_dir: PathBuf,
    pub listen: String,
    pub http: String,
    pub shards: usize,
    settings: Vec<String>,
}

impl Setup {
    /// The smallest journal allowed, which tests can afford to wrap around.
    pub const JOURNAL_BYTES: usize = 8 * super::MIB;

    pub fn new(shards: usize) -> Self {
        Self::new_in(Path::new(env!("CARGO_TARGET_TMPDIR")), shards)
    }

    pub fn new_in(parent: &Path, shards: usize) -> Self {
        let scratch = Scratch::new_in(parent);
        Self {
            data_dir: scratch.0.path().join("data"),
            scratch: Arc::new(scratch),
            listen: ANY_PORT.into(),
            http: ANY_PORT.into(),
            shards,
            settings: vec![
                format!("journal.bytes={}", Self::JOURNAL_BYTES),
                format!(
                    "io.driver={}",
                    std::env::var("IO_DRIVER").unwrap_or("auto".into())
                ),
            ],
        }
    }

    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.push(format!("{key}={}", value.to_string()));
        self
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringmill"));
        command
            .arg("serve")
            .arg("--data-dir")
            .arg(&self.data_dir)
            .args(["--listen", &self.listen, "--http", &self.http])
            .args(["--shards", &self.shards.to_string()])
            // As a setting, so that a test can replace it.
            .args([
                "--set",
                &format!("memory={}MiB", self.shards * MEMORY_MIB_PER_SHARD),
            ])
            .args(self.settings.iter().flat_map(|setting| ["--set", setting]));
        command
    }

    /// `limit` is the arguments of `ulimit`.
    pub fn command_under(&self, limit: &str) -> Command {
        let (broker, mut shell) = (self.command(), Command::new("sh"));
        shell
            .args(["-c", &format!(r#"ulimit {limit} && exec "$@""#), "sh"])
            .arg(broker.get_program())
            .args(broker.get_args());
        shell
    }

    pub fn start_under(&self, limit: &str) -> Broker {
        Broker::start(self.command_under(limit), Arc::clone(&self.scratch))
    }

    pub fn start(&self) -> Broker {
        Broker::start(self.command(), Arc::clone(&self.scratch))
    }

    /// The directory that holds the data directory and nothing else.
    pub fn parent_dir(&self) -> &Path {
        self.scratch.0.path()
    }

    pub fn partition_dir(&self, topic: &Topic, partition: i32) -> PathBuf {
        self.data_dir.join(format!("{}-{partition}", topic.name))
    }

    /// A partition's files whose names satisfy `wanted`, in name order.
    pub fn files(&self, topic: &Topic, partition: i32, wanted: fn(&str) -> bool) -> Vec<PathBuf> {
        let mut paths: Vec<_> = fs::read_dir(self.partition_dir(topic, partition))
            .unwrap()
            .map(Result::unwrap)
            .filter(|entry| wanted(&entry.file_name().to_string_lossy()))
            .map(|entry| entry.path())
            .collect();
        paths.sort();
        paths
    }

    pub fn segments(&self, topic: &Topic, partition: i32) -> Vec<PathBuf> {
        self.files(topic, partition, |name| name.ends_with(".log"))
    }

    /// The base offsets in the names of a partition's segments.
    pub fn segment_offsets(&self, topic: &Topic, partition: i32) -> Vec<i64> {
        let offset = |path: &PathBuf| path.file_stem()?.to_str()?.parse().ok();
        self.segments(topic, partition)
            .iter()
            .map(|path| offset(path).unwrap())
            .collect()
    }
}
