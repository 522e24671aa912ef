//! Checks whether this machine suits the broker. It changes nothing, and writes only to an unnamed
//! temporary file.

mod disk;
mod host;
mod limits;
mod store;

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Ok,
    /// The check does not apply, or the machine does not report what it needs.
    Skipped,
    /// The broker runs, but slower or with less room than it could.
    Warning,
    /// The broker does not start, or soon stops.
    Failure,
}

#[derive(Debug)]
pub(crate) struct Finding {
    pub(crate) level: Level,
    pub(crate) text: String,
    pub(crate) fix: Option<String>,
}

impl Finding {
    fn ok(text: impl Into<String>) -> Self {
        Self {
            level: Level::Ok,
            text: text.into(),
            fix: None,
        }
    }

    fn skipped(why: impl Into<String>) -> Self {
        Self {
            level: Level::Skipped,
            ..Self::ok(why)
        }
    }

    fn unless(self, is_fine: bool, level: Level, fix: impl Into<String>) -> Self {
        match is_fine || self.level == Level::Failure {
            true => self,
            false => Self {
                level,
                text: self.text,
                fix: Some(fix.into()),
            },
        }
    }

    fn warn_unless(self, is_fine: bool, fix: impl Into<String>) -> Self {
        self.unless(is_fine, Level::Warning, fix)
    }

    fn fail_unless(self, is_fine: bool, fix: impl Into<String>) -> Self {
        self.unless(is_fine, Level::Failure, fix)
    }
}

/// Each check's name and finding. `data_dir` need not exist yet.
pub(crate) fn run_checks(
    data_dir: &Path,
    tests_disk: bool,
    store: Option<crate::io::StoreAddress>,
) -> Vec<(&'static str, Finding)> {
    let cpus = crate::io::system::allowed_cpus().unwrap_or_default();
    let host = host::Host(Path::new("/"));
    let shards = std::thread::available_parallelism().map_or(1, usize::from);
    let mut findings = vec![
        ("kernel", host.kernel()),
        ("io_uring", limits::io_uring(shards)),
        ("memlock", limits::memlock(shards)),
        ("open files", limits::open_files(shards)),
        ("memory", limits::memory(shards)),
        ("cpu governor", host.governor(&cpus)),
        ("irqs", host.irqs(cpus.len())),
        ("huge pages", host.huge_pages()),
        ("clock source", host.clock_source()),
    ];
    findings.extend(disk::run_checks(&host, data_dir, tests_disk));
    let cluster = store.as_ref().and_then(|_| {
        crate::controller::StoredMetadata::read(data_dir)
            .ok()?
            .cluster
    });
    findings.push(("object storage", store::check(store, cluster)));
    findings
}

/// Formats a size to about three digits, as in `1.5 GiB`.
pub(crate) fn size(bytes: u64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = bytes.checked_ilog(1024).unwrap_or(0);
    let scaled = bytes as f64 / 1024_f64.powi(power as i32);
    let decimals = usize::from(power > 0 && scaled < 100.0);
    format!("{scaled:.decimals$} {}", units[power as usize])
}
