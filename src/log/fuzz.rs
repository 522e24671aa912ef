//! Runs the parsers of stored files on any bytes, for [`crate::fuzzing`].

use std::io;
use std::rc::Rc;

use futures_util::FutureExt;

use super::checkpoint::{self, Checkpoint};
use super::journal::Cursor;
use super::journal::format::{Entry, FileHeader, WRITE_HEADER_BYTES, WriteHeader};
use super::journal::reader::Reader;
use super::manifest::Manifest;
use super::segment::scan::{Next, check};
use super::segment::{aborts, index};
use super::superblock::Superblock;
use crate::codec::{Codec, encoding};
use crate::io::{BLOCK, File, Io, Slice, SliceMut};
use crate::wire::Offset;
use crate::wire::batch::BatchHeader;

fn sealed(magic: [u8; 4], body: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    encoding::seal(&mut file, magic, |out| out.extend_from_slice(body));
    file
}

pub(crate) fn segment(mut bytes: &[u8], mut visit: impl FnMut(&BatchHeader, &[u8])) {
    let mut offset = Offset::ZERO;
    while let Next::Batch(header) = check(bytes, offset, bytes.len() as u64, |_| true) {
        visit(&header, &bytes[..header.size]);
        (offset, bytes) = (header.next_offset(), &bytes[header.size..]);
    }
}

pub(crate) fn side_files(input: &[u8]) {
    index::is_intact(input);
    let _ = Superblock::get(&mut &input[..]);
    let _ = FileHeader::get(&mut &input[..]);
    if let Ok(list) = aborts::decode(Some(sealed(aborts::MAGIC, input))) {
        aborts::AbortedSet::from(list).owner_of(&BatchHeader::EMPTY);
    }
}

pub(crate) fn checkpoint(input: &[u8]) {
    let _ = Manifest::from_file(input);
    let (first, later) = input.split_at(input.len() / 2);
    let first = sealed(checkpoint::MAGIC, first);
    let file = [first, sealed(checkpoint::INCREMENT_MAGIC, later)].concat();
    let Ok(checkpoint) = Checkpoint::decode(&sealed(checkpoint::MAGIC, input))
        .or_else(|_| Checkpoint::decode(&file))
    else {
        return;
    };
    if let Some(mut newest) = checkpoint.manifests.into_values().reduce(Manifest::newest) {
        newest
            .segments
            .increment_log_start_offset(newest.segments.end().offset);
    }
}

struct InMemory(Vec<u8>);

fn read_only_error() -> Io<()> {
    Box::pin(async { Err(io::ErrorKind::ReadOnlyFilesystem.into()) })
}

impl File for InMemory {
    fn read(self: Rc<Self>, position: u64, mut buffer: SliceMut) -> Io<Slice> {
        let rest = self.0.get(position as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        Box::pin(async move { Ok(buffer.freeze().slice(0..len)) })
    }

    fn write(self: Rc<Self>, _: u64, _: Vec<Slice>, _: bool) -> Io<()> {
        read_only_error()
    }

    fn sync(self: Rc<Self>) -> Io<()> {
        read_only_error()
    }

    fn allocate(self: Rc<Self>, _: u64, _: u64) -> Io<()> {
        read_only_error()
    }

    fn truncate(self: Rc<Self>, _: u64) -> Io<()> {
        read_only_error()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.len() as u64)
    }
}

/// Three numbers of the input are the ring's size and a cursor, and each further piece a block.
pub(crate) fn journal(input: &[u8]) {
    let Some((numbers, writes)) = input.split_at_checked(24) else {
        return;
    };
    let numbers = numbers.as_chunks().0;
    let [ring_bytes, sequence, distance] = [0, 1, 2].map(|at| u64::from_le_bytes(numbers[at]));
    let mut file = FileHeader {
        nonce: 0,
        ring_bytes,
        ..FileHeader::default()
    }
    .encode();
    for piece in writes.chunks(128) {
        file.resize(file.len().next_multiple_of(BLOCK), 0);
        let mut block = [piece, &[0; BLOCK][piece.len()..]].concat();
        let header =
            WriteHeader::peek(&block).filter(|it| (WRITE_HEADER_BYTES..=BLOCK).contains(&it.len));
        header.inspect(|header| header.finish(&mut block));
        file.extend(block);
    }
    let replay = async {
        let mut reader = Reader::over(Rc::new(InMemory(file)), "journal".into())
            .await
            .ok()??;
        if sequence > 0 {
            reader.start_at(Cursor { sequence, distance });
        }
        while let Some(entries) = reader.next().await.ok()? {
            let rest = &mut &entries[..];
            while Entry::decode(rest).is_ok() {}
        }
        reader.damage()
    };
    replay.now_or_never().expect("reads from memory never wait");
}
