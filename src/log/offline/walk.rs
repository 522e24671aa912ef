//! Reads a whole log, and classifies its end by the table in `recovery::open`.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::segment::{ExpectedBatch, SegmentFile, Visitor};
use super::{StoredLog, names_in, read_if_there, segments_in};
use crate::codec::encoding::Malformed;
use crate::log::segment::scan::Damage;
use crate::log::segment::{aborts, index};
use crate::log::{LogId, layout};
use crate::wire::batch::BatchHeader;
use crate::wire::{LeaderEpoch, Offset};

/// What the observer's snapshot says about the log's files.
#[derive(Default)]
pub(crate) struct Observed {
    /// Each leader epoch and its first offset.
    pub(crate) epochs: Vec<(LeaderEpoch, Offset)>,
    pub(crate) abort_files: Vec<Offset>,
}

#[derive(Default)]
pub(crate) struct LogReport {
    pub(crate) start_offset: Offset,
    /// Where the valid batches end.
    pub(crate) next_offset: Offset,
    /// The last leader epoch in the manifest. Its records may be gone.
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) segments: usize,
    pub(crate) bytes: u64,
    /// Set if synced records cannot be read.
    pub(crate) damage: Option<String>,
    pub(crate) notes: Vec<String>,
}

struct Expected {
    next_offset: Offset,
    epochs: Vec<(LeaderEpoch, Offset)>,
    /// Below this offset the epochs are known exactly.
    known_until: Offset,
    last_epoch: LeaderEpoch,
    epoch_max: LeaderEpoch,
}

impl ExpectedBatch for Expected {
    fn offset(&self, _: Offset) -> Offset {
        self.next_offset
    }

    fn expects_epoch(&self, header: &BatchHeader) -> bool {
        let offset = header.base_offset;
        match self.epochs.iter().rfind(|(_, start)| *start <= offset) {
            Some(&(epoch, _)) if offset < self.known_until => header.leader_epoch == epoch,
            _ => (self.last_epoch..=self.epoch_max).contains(&header.leader_epoch),
        }
    }

    fn advance(&mut self, header: &BatchHeader) {
        self.next_offset = header.next_offset();
        if header.base_offset >= self.known_until {
            self.last_epoch = header.leader_epoch;
        }
    }
}

impl StoredLog {
    pub(crate) fn log_start_offset(&self) -> Offset {
        self.manifest.segments.start_offset
    }

    /// The partition is -1 if it is unknown.
    pub(crate) fn id(&self) -> LogId {
        self.manifest.id
    }

    pub(crate) fn was_compacted(&self) -> bool {
        self.manifest.segments.compacted_until > Offset::ZERO
    }

    /// Stops at the first damage.
    pub(crate) fn walk(
        &self,
        read_snapshot: fn(&[u8]) -> Result<Observed, Malformed>,
        visit: &mut Visitor<'_>,
    ) -> io::Result<LogReport> {
        let mut report = LogReport {
            start_offset: self.log_start_offset(),
            next_offset: self.log_start_offset(),
            ..LogReport::default()
        };
        let damage = match (self.fault).map_or_else(|| read_snapshot(&self.manifest.observed), Err)
        {
            Ok(observed) => (self.scan(observed.epochs, &mut report, visit)?)
                .or(self.check_aborts(&observed.abort_files)?),
            Err(Malformed(cause)) => Some(Damage {
                file: self.dir.join(layout::MANIFEST_FILE),
                byte: 0,
                cause,
            }),
        };
        report.damage = damage.map(|it| it.to_string());
        if self.dir.join(layout::ACCEPT_LOSS_FILE).exists() {
            let note = "the next start gives up the records from the first damage on";
            report.notes.push(note.to_owned());
        }
        Ok(report)
    }

    /// The file of each segment. A compacted one may be committed and not yet renamed.
    fn files(&self) -> io::Result<BTreeMap<Offset, PathBuf>> {
        let mut files = segments_in(&self.dir)?;
        files.extend((self.patches.keys()).map(|&it| (it, layout::segment(&self.dir, it))));
        for name in names_in(&self.dir)? {
            if let Some((segment, revision)) = layout::compacted_parts(&name)
                && revision == self.manifest.segments.revision
            {
                files.insert(segment, self.dir.join(name));
            }
        }
        Ok(files)
    }

    fn scan(
        &self,
        epochs: Vec<(LeaderEpoch, Offset)>,
        report: &mut LogReport,
        visit: &mut Visitor<'_>,
    ) -> io::Result<Option<Damage>> {
        let (segments, files) = (&self.manifest.segments, self.files()?);
        let open = |base_offset: Offset| {
            let path = files.get(&base_offset).cloned();
            let path = path.unwrap_or_else(|| layout::segment(&self.dir, base_offset));
            SegmentFile::open(path, self.patches.get(&base_offset))
        };
        report.leader_epoch = epochs.last().map_or(LeaderEpoch(0), |(epoch, _)| *epoch);
        let mut expected = Expected {
            next_offset: segments.all[0].base_offset,
            epochs,
            known_until: segments.next_offset,
            last_epoch: LeaderEpoch(0),
            epoch_max: self.leader_epoch_max,
        };
        let mut synced = segments.all.iter().peekable();
        let mut base_offset = expected.next_offset;
        loop {
            let mut file = open(base_offset)?;
            let size = synced.next().map_or(0, |segment| segment.size);
            let is_listed = synced.peek().is_some();
            // Past the manifest, the log goes on for as long as its batches are valid.
            let stop = file.scan(
                if is_listed { size } else { u64::MAX },
                &mut expected,
                visit,
            )?;
            report.next_offset = expected.next_offset;
            report.segments += usize::from(file.byte > 0);
            report.bytes += file.byte;
            self.check_index(base_offset, report)?;
            let missing = || file.damage(file.byte, "synced records are missing");
            if file.size < size {
                return Ok(Some(
                    file.damage(file.size, "the file is missing or too short"),
                ));
            }
            if let Some(next) = synced.peek() {
                if stop.is_some() || next.base_offset != expected.next_offset {
                    return Ok(stop.or_else(|| Some(missing())));
                }
            } else if file.byte < size || file.byte == 0 || !files.contains_key(&report.next_offset)
            {
                if report.next_offset < self.manifest.promised_offset.max(segments.next_offset) {
                    return Ok(stop.or_else(|| Some(missing())));
                }
                let mut torn = file.rest()?;
                for &later in files.keys().filter(|it| **it > base_offset) {
                    torn += open(later)?.rest()?;
                }
                report.notes.extend((torn > 0).then(|| {
                    format!("a torn tail of {torn} bytes ends it, which the next start sets aside")
                }));
                return Ok(None);
            }
            base_offset = expected.next_offset;
        }
    }

    fn check_aborts(&self, names: &[Offset]) -> io::Result<Option<Damage>> {
        for file in names.iter().map(|name| layout::aborts(&self.dir, *name)) {
            if let Err(Malformed(cause)) = aborts::decode(read_if_there(&file)?) {
                let byte = 0;
                return Ok(Some(Damage { file, byte, cause }));
            }
        }
        Ok(None)
    }

    fn check_index(&self, base_offset: Offset, report: &mut LogReport) -> io::Result<()> {
        let file = layout::index(&self.dir, base_offset);
        if !index::is_intact(&read_if_there(&file)?.unwrap_or_default()) {
            let note = format!("{file:?} has damaged entries, which the broker finds again");
            report.notes.push(note);
        }
        Ok(())
    }
}
