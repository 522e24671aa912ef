//! What else the machine was doing, and how fast its disk was by itself.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const SYNCS_MAX: usize = 200;
const SYNCING_TIME_MAX: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Conditions {
    /// The share of all CPU time that the hypervisor gave to other machines.
    pub steal_share: f64,
    /// The share of all CPU time that other processes spent outside the kernel.
    pub others_share: f64,
    /// The mean time of a small synced write, just before the load. Only with a launched broker.
    pub bare_sync_us: Option<f64>,
}

/// The machine's CPU time so far, in clock ticks.
pub(super) struct CpuTicks {
    all: u64,
    stolen: u64,
    /// User time alone, since kernel threads do much of the broker's I/O.
    of_others: i64,
}

impl CpuTicks {
    /// `own` is the user time of loadgen and the brokers.
    pub(super) fn read(own: u64) -> Result<Self> {
        let path = Path::new("/proc/stat");
        let text = std::fs::read_to_string(path).map_err(Error::reading(path))?;
        Ok(Self::parse(&text, own))
    }

    fn parse(text: &str, own: u64) -> Self {
        let mut fields = text.split_whitespace().skip(1);
        let ticks = [(); 8].map(|()| fields.next().and_then(|it| it.parse().ok()).unwrap_or(0));
        let [user, nice, .., stolen] = ticks;
        Self {
            all: ticks.iter().sum(),
            stolen,
            of_others: (user + nice) as i64 - own as i64,
        }
    }

    pub(super) fn since(&self, earlier: &Self) -> Conditions {
        let all = self.all.saturating_sub(earlier.all).max(1) as f64;
        Conditions {
            steal_share: self.stolen.saturating_sub(earlier.stolen) as f64 / all,
            others_share: (self.of_others - earlier.of_others).max(0) as f64 / all,
            bare_sync_us: None,
        }
    }
}

/// It overwrites one block, so the filesystem has nothing of its own to commit.
pub(super) fn bare_sync_us(dir: &Path) -> io::Result<f64> {
    let file: File = tempfile::tempfile_in(dir)?;
    let sync = || {
        file.write_all_at(&[1; 4096], 0)
            .and_then(|()| file.sync_data())
    };
    sync()?;
    let (began, mut count) = (Instant::now(), 0);
    while count == 0 || (count < SYNCS_MAX && began.elapsed() < SYNCING_TIME_MAX) {
        sync()?;
        count += 1;
    }
    Ok(began.elapsed().as_secs_f64() * 1e6 / count as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_own_time_and_the_kernels_are_not_counted_as_others() {
        let before = CpuTicks::parse("cpu  100 0 50 800 0 0 0 50 0 0\ncpu0 1", 40);
        let after = CpuTicks::parse("cpu  400 100 250 1100 0 0 0 150 0 0\ncpu0 1", 240);
        let during = after.since(&before);
        assert_eq!((during.steal_share, during.others_share), (0.1, 0.2));
    }
}
