//! The records inside a batch: reading them in place, and writing them.

use std::borrow::Cow;

use super::decompress::with_plain;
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
            codec => with_plain(codec, payload, decompressed_bytes_max, |plain| {
                Ok(plain.to_vec().into())
            })?,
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
            let timestamp = if header.has_log_append_time() {
                header.max_timestamp
            } else {
                header.base_timestamp.wrapping_add(raw.timestamp_delta)
            };
            Some(Ok(Record {
                offset: header.base_offset.saturating_add(raw.offset_delta.into()),
                timestamp,
                key: raw.key,
                value: raw.value,
                headers: raw.headers,
            }))
        })
    }
}

/// The offset and timestamp of the first record at or after both `timestamp` and `min_offset`.
pub fn first_at_or_after(
    whole_batch: &[u8],
    timestamp: i64,
    min_offset: Offset,
    decompressed_bytes_max: usize,
) -> Result<Option<(Offset, i64)>, BatchError> {
    for record in Unpacked::new(whole_batch, decompressed_bytes_max)?.records() {
        let record = record?;
        if record.timestamp >= timestamp && record.offset >= min_offset {
            return Ok(Some((record.offset, record.timestamp)));
        }
    }
    Ok(None)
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
        let body = self.body_size();
        varint::signed_size(body as i64) + body
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        varint::put_signed(out, self.body_size() as i64);
        out.push(0); // Attributes: none is defined.
        varint::put_signed(out, self.timestamp_delta);
        varint::put_signed(out, self.offset_delta.into());
        put_bytes(out, self.key);
        put_bytes(out, self.value);
        varint::put_signed(out, self.headers.len() as i64);
        for &(key, value) in self.headers {
            put_bytes(out, Some(key));
            put_bytes(out, value);
        }
    }

    #[inline]
    fn body_size(&self) -> usize {
        let headers = self
            .headers
            .iter()
            .map(|&(key, value)| bytes_size(Some(key)) + bytes_size(value));
        1 + varint::signed_size(self.timestamp_delta)
            + varint::signed_size(self.offset_delta.into())
            + bytes_size(self.key)
            + bytes_size(self.value)
            + varint::signed_size(self.headers.len() as i64)
            + headers.sum::<usize>()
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
