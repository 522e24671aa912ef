//! The records inside a batch: reading them in place, and writing them.

use std::borrow::Cow;
use std::ops::ControlFlow;

use super::decompress::read_plain;
use super::{BatchError, BatchHeader, Compression};
use crate::wire::{Offset, varint};

/// A record header's key and value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// A record as laid out in a batch, relative to the batch's header.
pub(super) struct RawRecord<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [u8],
}

impl<'a> RawRecord<'a> {
    /// Takes one record off `input`; `None` unless its fields fill its length exactly.
    #[inline(always)]
    pub fn take(input: &mut &'a [u8]) -> Option<Self> {
        let body = take_bytes(input)??;
        let (_attributes, mut body) = body.split_first()?;
        let timestamp_delta = varint::take_i64(&mut body)?;
        let offset_delta = varint::take_i32(&mut body)?;
        let key = take_bytes(&mut body)?;
        let value = take_bytes(&mut body)?;
        let header_count = u32::try_from(varint::take_i32(&mut body)?).ok()?;
        let headers = body;
        for _ in 0..header_count {
            take_header(&mut body)?;
        }
        body.is_empty().then_some(Self {
            timestamp_delta,
            offset_delta,
            key,
            value,
            headers,
        })
    }

    fn in_batch(self, header: &BatchHeader) -> Record<'a> {
        let timestamp = if header.has_log_append_time() {
            header.max_timestamp
        } else {
            header.base_timestamp.wrapping_add(self.timestamp_delta)
        };
        Record {
            offset: header.base_offset.saturating_add(self.offset_delta.into()),
            timestamp,
            key: self.key,
            value: self.value,
            headers: self.headers,
        }
    }
}

/// Checks the layout of a record that goes on past the bytes at hand, and keeps none of it.
pub(super) struct PartialRecord {
    /// What follows the field that is being skipped.
    bytes_left: usize,
    skip: usize,
    /// Counts the key, the value, the number of headers, and then each header's key and value.
    field: u64,
    field_count: u64,
}

impl PartialRecord {
    /// All that comes before the key's bytes.
    pub const START_BYTES_MAX: usize = 5 + 1 + 10 + 5 + 5;

    /// The record that it returns only shows whether there is a key.
    pub fn start(input: &mut &[u8]) -> Option<(Self, RawRecord<'static>)> {
        let len = usize::try_from(varint::take_i32(input)?).ok()?;
        let before = input.len();
        let _attributes = input.split_off_first()?;
        let record = RawRecord {
            timestamp_delta: varint::take_i64(input)?,
            offset_delta: varint::take_i32(input)?,
            key: (varint::take_i32(&mut &**input)? != -1).then_some(&[]),
            value: None,
            headers: &[],
        };
        let bytes_left = len.checked_sub(before - input.len())?;
        Some((
            Self {
                bytes_left,
                skip: 0,
                field: 0,
                field_count: 3,
            },
            record,
        ))
    }

    /// True once the record has ended, and `None` if it is malformed.
    pub fn advance(&mut self, input: &mut &[u8]) -> Option<bool> {
        loop {
            let skipped = input.split_off(..self.skip.min(input.len()))?;
            self.skip -= skipped.len();
            if self.skip > 0 || input.len() < self.bytes_left.min(5) {
                return Some(false);
            }
            if self.field == self.field_count {
                return (self.bytes_left == 0).then_some(true);
            }
            let before = input.len();
            match (self.field, varint::take_i32(input)?) {
                (2, count) => self.field_count += 2 * u64::try_from(count).ok()?,
                (field, -1) if field == 1 || field % 2 == 0 => {}
                (_, len) => self.skip = usize::try_from(len).ok()?,
            }
            self.bytes_left = self
                .bytes_left
                .checked_sub(before - input.len() + self.skip)?;
            self.field += 1;
        }
    }
}

/// The outer `None` is malformed input, the inner one is null.
#[inline(always)]
fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::take_i32(input)? {
        -1 => Some(None),
        len => input.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

#[inline]
fn take_header<'a>(input: &mut &'a [u8]) -> Option<Header<'a>> {
    Some((take_bytes(input)??, take_bytes(input)?))
}

/// A record as a consumer sees it.
#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// The total bytes of its key, value and headers.
    pub fn size(&self) -> usize {
        let len = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        len(self.key) + len(self.value) + self.headers.len()
    }

    /// Appends it as a record of the batch with this header.
    pub(super) fn write(&self, header: &BatchHeader, out: &mut Vec<u8>) {
        let start = NewRecord {
            timestamp_delta: self.timestamp.wrapping_sub(header.base_timestamp),
            offset_delta: (self.offset - header.base_offset) as i32,
            key: self.key,
            value: self.value,
            headers: &[],
        };
        start.write_before_headers(out, self.headers().count(), self.headers.len());
        // As they are, since a list of them could take sixteen times the memory.
        out.extend_from_slice(self.headers);
    }

    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || take_header(&mut rest))
    }
}

/// A stored batch, ready to be read. Only compressed records are copied.
pub struct Unpacked<'a> {
    pub header: BatchHeader,
    plain: Cow<'a, [u8]>,
}

impl<'a> Unpacked<'a> {
    /// Opens the batch that starts `bytes`. The CRC is not checked.
    pub fn new(bytes: &'a [u8], decompressed_bytes_max: usize) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let payload = header.payload(bytes)?;
        let plain = match header.compression()? {
            Compression::None => Cow::Borrowed(payload),
            codec => {
                let mut plain = Vec::new();
                read_plain(codec, payload, decompressed_bytes_max, |piece, _| {
                    plain.extend_from_slice(piece);
                    Ok(Some(piece.len()))
                })?;
                plain.into()
            }
        };
        Ok(Self { header, plain })
    }

    /// Yields the records in order, and ends after the first error.
    pub fn records(&self) -> impl Iterator<Item = Result<Record<'_>, BatchError>> {
        let header = &self.header;
        let mut rest = Some(&*self.plain);
        (0..header.record_count).map_while(move |index| {
            let Some(raw) = RawRecord::take(rest.as_mut()?) else {
                rest = None;
                return Some(Err(BatchError::MalformedRecord { index }));
            };
            Some(Ok(raw.in_batch(header)))
        })
    }
}

pub(super) fn for_each_raw_record(
    header: &BatchHeader,
    batch: &[u8],
    decompressed_bytes_max: usize,
    mut visit: impl FnMut(i32, RawRecord<'_>) -> ControlFlow<()>,
) -> Result<(), BatchError> {
    let mut index = 0;
    let read = |piece: &[u8], is_last: bool| {
        let mut rest = piece;
        while index < header.record_count {
            let used = piece.len() - rest.len();
            match RawRecord::take(&mut rest).map(|record| visit(index, record)) {
                Some(ControlFlow::Continue(())) => index += 1,
                Some(ControlFlow::Break(())) => break,
                None if is_last => return Err(BatchError::MalformedRecord { index }),
                None => return Ok(Some(used)),
            }
        }
        Ok(None)
    };
    read_plain(
        header.compression()?,
        header.payload(batch)?,
        decompressed_bytes_max,
        read,
    )
}

/// Unlike [`Unpacked`], it holds little more than one record at a time. The CRC is not checked.
pub fn for_each_record(
    header: &BatchHeader,
    batch: &[u8],
    decompressed_bytes_max: usize,
    mut visit: impl FnMut(&Record<'_>) -> ControlFlow<()>,
) -> Result<(), BatchError> {
    for_each_raw_record(header, batch, decompressed_bytes_max, |_, raw| {
        visit(&raw.in_batch(header))
    })
}

/// The offset and timestamp of the first record at or after both `timestamp` and `min_offset`.
pub fn first_at_or_after(
    whole_batch: &[u8],
    timestamp: i64,
    min_offset: Offset,
    decompressed_bytes_max: usize,
) -> Result<Option<(Offset, i64)>, BatchError> {
    let (header, mut found) = (BatchHeader::parse(whole_batch)?, None);
    for_each_record(&header, whole_batch, decompressed_bytes_max, |record| {
        if record.timestamp < timestamp || record.offset < min_offset {
            return ControlFlow::Continue(());
        }
        found = Some((record.offset, record.timestamp));
        ControlFlow::Break(())
    })?;
    Ok(found)
}

/// A record to write, relative to its batch's header.
#[derive(Debug, Clone, Copy, Default)]
pub struct NewRecord<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

impl NewRecord<'_> {
    /// How many bytes `write` appends.
    #[inline]
    pub fn size(&self) -> usize {
        let body = self.body_size(self.headers.len(), self.header_bytes());
        varint::signed_size(body as i64) + body
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_before_headers(out, self.headers.len(), self.header_bytes());
        for &(key, value) in self.headers {
            put_bytes(out, Some(key));
            put_bytes(out, value);
        }
    }

    #[inline]
    fn write_before_headers(&self, out: &mut Vec<u8>, header_count: usize, header_bytes: usize) {
        varint::put_signed(out, self.body_size(header_count, header_bytes) as i64);
        out.push(0); // Attributes: none is defined.
        varint::put_signed(out, self.timestamp_delta);
        varint::put_signed(out, self.offset_delta.into());
        put_bytes(out, self.key);
        put_bytes(out, self.value);
        varint::put_signed(out, header_count as i64);
    }

    #[inline]
    fn header_bytes(&self) -> usize {
        self.headers
            .iter()
            .map(|&(key, value)| bytes_size(Some(key)) + bytes_size(value))
            .sum()
    }

    #[inline]
    fn body_size(&self, header_count: usize, header_bytes: usize) -> usize {
        1 + varint::signed_size(self.timestamp_delta)
            + varint::signed_size(self.offset_delta.into())
            + bytes_size(self.key)
            + bytes_size(self.value)
            + varint::signed_size(header_count as i64)
            + header_bytes
    }
}

#[inline]
fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| {
        varint::signed_size(bytes.len() as i64) + bytes.len()
    })
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::put_signed(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how much of `bytes` the record takes, when they come in pieces of at most `step`.
    fn len_in_pieces(bytes: &[u8], step: usize) -> Option<usize> {
        let mut end = PartialRecord::START_BYTES_MAX.min(bytes.len());
        let mut rest = &bytes[..end];
        let (mut partial, _) = PartialRecord::start(&mut rest)?;
        while !partial.advance(&mut rest)? {
            let start = end - rest.len();
            end = (end < bytes.len()).then(|| bytes.len().min(end + step))?;
            rest = &bytes[start..end];
        }
        Some(end - rest.len())
    }

    #[test]
    fn a_record_in_pieces_is_well_formed_exactly_if_it_is_so_whole() {
        let (mut rng, text) = (fastrand::Rng::with_seed(1), [1; 200]);
        for _ in 0..100_000 {
            let mut field = || {
                rng.bool()
                    .then(|| &text[..rng.usize(0..200) >> rng.u8(0..8)])
            };
            let (key, value) = (field(), field());
            let headers = [(); 2].map(|()| (field().unwrap_or_default(), field()));
            let mut bytes = Vec::new();
            let (timestamp_delta, offset_delta) = (rng.i64(..), rng.i32(..));
            let headers = &headers[..rng.usize(0..3)];
            NewRecord {
                timestamp_delta,
                offset_delta,
                key,
                value,
                headers,
            }
            .write(&mut bytes);
            bytes.extend_from_slice(&text[..rng.usize(0..9)]);
            for _ in 0..rng.u8(0..3) {
                let at = rng.usize(..bytes.len());
                bytes[at] = rng.u8(..) >> rng.u8(0..8);
            }
            let mut rest = &bytes[..];
            let whole = RawRecord::take(&mut rest).map(|_| bytes.len() - rest.len());
            assert_eq!(len_in_pieces(&bytes, rng.usize(1..40)), whole, "{bytes:?}");
        }
    }
}
