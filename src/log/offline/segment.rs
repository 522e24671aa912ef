//! One segment file, with what the journals hold for it laid over.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{DataDirScan, with_path};
use crate::log::layout;
use crate::log::segment::scan::{Damage, Next, check};
use crate::wire::Offset;
use crate::wire::batch::BatchHeader;

const STEP_BYTES: usize = 1 << 20;

/// Called for each valid batch with its file, its position there, and all of its bytes.
pub(crate) type Visitor<'a> = dyn FnMut(&Path, u64, &BatchHeader, &[u8]) -> io::Result<()> + 'a;

/// Bytes by their position. Where two runs overlap they agree.
#[derive(Default)]
pub(super) struct Patches(BTreeMap<u64, Vec<u8>>);

impl Patches {
    pub(super) fn add(&mut self, byte: u64, bytes: &[u8]) {
        match self.0.range_mut(..=byte).next_back() {
            Some((start, run)) if start + run.len() as u64 >= byte => {
                let known = (start + run.len() as u64 - byte) as usize;
                run.extend_from_slice(bytes.get(known..).unwrap_or_default());
            }
            _ => drop(self.0.insert(byte, bytes.to_vec())),
        }
    }

    fn end(&self) -> u64 {
        let ends = self.0.iter().map(|(start, run)| start + run.len() as u64);
        ends.max().unwrap_or(0)
    }

    fn lay_over(&self, position: u64, buffer: &mut [u8]) {
        let end = position + buffer.len() as u64;
        for (&start, run) in self.0.range(..end) {
            let (from, to) = (start.max(position), end.min(start + run.len() as u64));
            if from < to {
                buffer[(from - position) as usize..(to - position) as usize]
                    .copy_from_slice(&run[(from - start) as usize..(to - start) as usize]);
            }
        }
    }
}

/// Fills the buffer, except where the file ends.
pub(super) fn read_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<usize> {
    let mut filled = 0;
    while let count @ 1.. = file.read_at(&mut buffer[filled..], position + filled as u64)? {
        filled += count;
    }
    Ok(filled)
}

/// The offset and leader epoch that each batch must have, which its checksum does not cover.
pub(super) trait ExpectedBatch {
    fn offset(&self, claimed: Offset) -> Offset;
    fn expects_epoch(&self, header: &BatchHeader) -> bool;
    fn advance(&mut self, header: &BatchHeader);
}

/// For a file whose log is not known. Kafka's segments may have gaps.
struct Lenient;

impl ExpectedBatch for Lenient {
    fn offset(&self, claimed: Offset) -> Offset {
        claimed
    }

    fn expects_epoch(&self, _: &BatchHeader) -> bool {
        true
    }

    fn advance(&mut self, _: &BatchHeader) {}
}

pub(super) struct SegmentFile<'a> {
    path: PathBuf,
    /// It may exist only in a journal.
    file: Option<File>,
    patches: Option<&'a Patches>,
    pub(super) size: u64,
    /// Where the next batch starts.
    pub(super) byte: u64,
}

impl<'a> SegmentFile<'a> {
    pub(super) fn open(path: PathBuf, patches: Option<&'a Patches>) -> io::Result<Self> {
        let (size, file) = match File::open(&path) {
            Ok(file) => (file.metadata().map_err(with_path(&path))?.len(), Some(file)),
            Err(error) if error.kind() == ErrorKind::NotFound => (0, None),
            Err(error) => return Err(with_path(&path)(error)),
        };
        Ok(Self {
            path,
            file,
            patches,
            size: size.max(patches.map_or(0, Patches::end)),
            byte: 0,
        })
    }

    fn fill(&self, position: u64, len: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        buffer.resize(len.min((self.size - position) as usize), 0);
        let read = (self.file.as_ref()).map_or(Ok(0), |file| read_at(file, buffer, position));
        buffer[read.map_err(with_path(&self.path))?..].fill(0);
        (self.patches.iter()).for_each(|it| it.lay_over(position, buffer));
        Ok(())
    }

    pub(super) fn damage(&self, byte: u64, cause: &'static str) -> Damage {
        let file = self.path.clone();
        Damage { file, byte, cause }
    }

    /// Moves over the valid batches before `limit`, and says what stopped it short of that.
    pub(super) fn scan(
        &mut self,
        limit: u64,
        sequence: &mut impl ExpectedBatch,
        visit: &mut Visitor<'_>,
    ) -> io::Result<Option<Damage>> {
        let (mut buffer, mut at) = (Vec::new(), 0);
        let limit = limit.min(self.size);
        while self.byte < limit {
            let bytes = &buffer[at..];
            let claimed = bytes.first_chunk().map_or(0, |it| i64::from_be_bytes(*it));
            let expects_epoch = |header: &BatchHeader| sequence.expects_epoch(header);
            match check(
                bytes,
                sequence.offset(Offset(claimed)),
                limit - self.byte,
                expects_epoch,
            ) {
                Next::Batch(header) => {
                    visit(&self.path, self.byte, &header, &bytes[..header.size])?;
                    sequence.advance(&header);
                    (at, self.byte) = (at + header.size, self.byte + header.size as u64);
                }
                Next::Needs(len) => {
                    self.fill(self.byte, len + STEP_BYTES, &mut buffer)?;
                    at = 0;
                }
                Next::Damaged(cause) => return Ok(Some(self.damage(self.byte, cause))),
            }
        }
        Ok(None)
    }

    /// How far the bytes after the last batch read go, not counting the zeros of preallocation.
    pub(super) fn rest(&self) -> io::Result<u64> {
        let (mut buffer, mut rest) = (Vec::new(), 0);
        for position in (self.byte..self.size).step_by(STEP_BYTES) {
            self.fill(position, STEP_BYTES, &mut buffer)?;
            // Folding has no early exit, so it runs at the speed of memory.
            if buffer.iter().fold(0, |any, byte| any | byte) != 0 {
                let last = buffer.iter().rposition(|byte| *byte != 0).unwrap_or(0);
                rest = position + last as u64 + 1 - self.byte;
            }
        }
        Ok(rest)
    }
}

/// Reads one file of batches, ours or Kafka's. Returns what is wrong with it, if anything.
pub(crate) fn read_segment(path: &Path, visit: &mut Visitor<'_>) -> io::Result<Option<String>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let base_offset = layout::base_offset(&name, ".log");
    let dir = Path::new(".").join(path.parent().unwrap_or(path));
    let scan = base_offset.map_or(Ok(None), |_| DataDirScan::of_one(&dir))?;
    let mut logs = scan.iter().flat_map(|it| &it.logs);
    let patches = logs.find_map(|log| log.patches.get(&base_offset?));
    let mut file = SegmentFile::open(path.to_owned(), patches)?;
    match file.scan(u64::MAX, &mut Lenient, visit)? {
        Some(damage) if file.rest()? > 0 => Ok(Some(damage.to_string())),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patches_in_any_order_and_overlap_give_the_same_bytes() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let truth = Vec::from_iter((0..200).map(|_| rng.u8(1..)));
            let (mut patches, mut expected) = (Patches::default(), vec![0; 200]);
            for _ in 0..rng.usize(..12) {
                let start = rng.usize(..170);
                let run = start..start + rng.usize(..30);
                patches.add(start as u64, &truth[run.clone()]);
                expected[run.clone()].copy_from_slice(&truth[run]);
            }
            let window = rng.usize(..100)..rng.usize(100..200);
            let mut seen = vec![0; window.len()];
            patches.lay_over(window.start as u64, &mut seen);
            assert_eq!(seen, expected[window], "seed {seed}");
        }
    }
}
