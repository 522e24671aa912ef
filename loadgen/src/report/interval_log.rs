//! Reading an HdrHistogram interval log.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

use crate::error::{Error, Result};

/// Far beyond any clock, and small enough that sums of times cannot overflow.
const TIME_MAX: Duration = Duration::from_secs(1 << 40);

pub struct Interval {
    /// From the start of the log.
    pub start: Duration,
    pub length: Duration,
    /// Kept encoded, since a decoded histogram takes 200 KB.
    encoded: String,
}

pub struct IntervalLog {
    path: PathBuf,
    /// Since the Unix epoch.
    pub started: Duration,
    pub intervals: Vec<Interval>,
}

impl IntervalLog {
    pub fn read(path: &Path) -> Result<Self> {
        let text = super::read_text(path)?;
        let mut log = Self {
            path: path.to_owned(),
            started: Duration::ZERO,
            intervals: Vec::new(),
        };
        for entry in IntervalLogIterator::new(text.as_bytes()) {
            match entry.map_err(|_| log.malformed())? {
                LogEntry::StartTime(time) => log.started = time.min(TIME_MAX),
                LogEntry::BaseTime(_) => {}
                LogEntry::Interval(interval) => log.intervals.push(Interval {
                    start: interval.start_timestamp().min(TIME_MAX),
                    length: interval.duration().min(TIME_MAX),
                    encoded: interval.encoded_histogram().to_owned(),
                }),
            }
        }
        Ok(log)
    }

    fn malformed(&self) -> Error {
        Error::reading(&self.path)(std::io::Error::other(
            "it is not an HdrHistogram interval log",
        ))
    }

    pub fn histogram(&self, interval: &Interval) -> Result<Histogram<u64>> {
        let bytes = STANDARD
            .decode(&interval.encoded)
            .map_err(|_| self.malformed())?;
        (Deserializer::new().deserialize(&mut &bytes[..])).map_err(|_| self.malformed())
    }
}
