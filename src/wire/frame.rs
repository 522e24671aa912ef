//! Whole requests and responses: length prefix, header and body.
//!
//! Encoders append a frame with its length prefix. Decoders take the bytes after the prefix,
//! and ignore whatever follows the body, as librdkafka pads some requests.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::field::Field;
use super::messages::ApiVersionsRequest;
use super::reader::{Prefix, Reader};
use super::writer::Writer;
use super::{DecodeError, ErrorCode, Output};

/// A struct of the protocol. The cursor carries the version.
pub trait Message: Default + 'static {
    fn encode(&self, writer: &mut Writer<'_>);
    /// Replaces every field, and keeps the memory of strings and arrays.
    fn decode_into(&mut self, reader: &mut Reader<'_>) -> Result<(), DecodeError>;

    /// Does nothing to a message without a `throttle_time_ms`.
    fn raise_throttle_time(&mut self, ms: i32);

    /// Visits each error code but `NONE`, at every depth.
    fn for_each_error(&self, visit: &mut impl FnMut(ErrorCode));

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let mut message = Self::default();
        message.decode_into(reader)?;
        Ok(message)
    }
}

pub trait Request: Message {
    const KEY: i16;
    const NAME: &'static str;
    const VERSIONS: RangeInclusive<i16>;
    /// The first version with compact lengths and tagged fields.
    const FIRST_FLEXIBLE: i16;
    type Response: Message;
}

/// The part of a request's header that is the same in every version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RequestHeader {
    pub api_key: i16,
    pub api_version: i16,
    pub correlation_id: i32,
}

impl RequestHeader {
    const BYTES: usize = 8;

    pub fn peek(frame: &[u8]) -> Result<Self, DecodeError> {
        let &[k0, k1, v0, v1, id @ ..] = frame
            .first_chunk::<{ Self::BYTES }>()
            .ok_or(DecodeError::Truncated)?;
        Ok(Self {
            api_key: i16::from_be_bytes([k0, k1]),
            api_version: i16::from_be_bytes([v0, v1]),
            correlation_id: i32::from_be_bytes(id),
        })
    }
}

#[derive(Debug)]
pub struct Decoded<'a, R> {
    pub body: R,
    /// As sent, so not always text; empty if null.
    pub client_id: &'a [u8],
    /// How many array elements the body holds, at every depth.
    pub elements: usize,
}

/// Decodes a request whose key the caller has matched to `R`. Byte fields share `frame`.
pub fn decode_request<R: Request>(
    frame: &Bytes,
    elements_max: usize,
) -> Result<Decoded<'_, R>, DecodeError> {
    decode_request_into(R::default(), frame, elements_max)
}

/// As [`decode_request`], with the memory of an earlier request.
pub fn decode_request_into<R: Request>(
    mut body: R,
    frame: &Bytes,
    elements_max: usize,
) -> Result<Decoded<'_, R>, DecodeError> {
    let version = RequestHeader::peek(frame)?.api_version;
    check_version::<R>(version)?;
    let mut reader = Reader::new(frame, version, elements_max);
    reader.take(RequestHeader::BYTES)?;
    let client_id_len = reader.length(Prefix::Short)?.unwrap_or(0);
    let client_id = reader.take(client_id_len)?;
    reader.set_flexible(version >= R::FIRST_FLEXIBLE);
    reader.tags(|_, _| Ok(()))?;
    body.decode_into(&mut reader)?;
    Ok(Decoded {
        body,
        client_id,
        elements: reader.elements(),
    })
}

/// Returns the correlation id and the body. Byte fields share `frame`.
pub fn decode_response<R: Request>(
    frame: Bytes,
    version: i16,
    elements_max: usize,
) -> Result<(i32, R::Response), DecodeError> {
    check_version::<R>(version)?;
    let mut reader = Reader::new(&frame, version, elements_max);
    let correlation_id = i32::read(&mut reader, false)?;
    reader.set_flexible(version >= R::FIRST_FLEXIBLE);
    if response_header_has_tags::<R>(version) {
        reader.tags(|_, _| Ok(()))?;
    }
    Ok((correlation_id, R::Response::decode(&mut reader)?))
}

pub fn encode_request<R: Request>(
    out: &mut Output,
    correlation_id: i32,
    version: i16,
    client_id: &str,
    request: &R,
) {
    framed(out, version, |writer| {
        R::KEY.write(writer, false);
        version.write(writer, false);
        correlation_id.write(writer, false);
        writer.string(client_id);
        if version >= R::FIRST_FLEXIBLE {
            writer.set_flexible(true);
            writer.begin_tags();
        }
        request.encode(writer);
    });
}

pub fn encode_response<R: Request>(
    out: &mut Output,
    correlation_id: i32,
    version: i16,
    response: &R::Response,
) {
    framed(out, version, |writer| {
        correlation_id.write(writer, false);
        writer.set_flexible(version >= R::FIRST_FLEXIBLE);
        if response_header_has_tags::<R>(version) {
            writer.begin_tags();
        }
        response.encode(writer);
    });
}

fn check_version<R: Request>(version: i16) -> Result<(), DecodeError> {
    if R::VERSIONS.contains(&version) {
        Ok(())
    } else {
        Err(DecodeError::UnsupportedVersion {
            api: R::NAME,
            version,
        })
    }
}

/// A client reads ApiVersions' header before it knows what the broker speaks (KIP-511).
fn response_header_has_tags<R: Request>(version: i16) -> bool {
    version >= R::FIRST_FLEXIBLE && R::KEY != ApiVersionsRequest::KEY
}

/// The caller keeps a frame under 2 GiB.
fn framed(out: &mut Output, version: i16, write: impl FnOnce(&mut Writer<'_>)) {
    let first_gap = out.gaps.len();
    out.bytes.extend_from_slice(&[0; 4]);
    let start = out.bytes.len();
    write(&mut Writer::new(out, version));
    let detached: usize = out.gaps[first_gap..].iter().map(|gap| gap.len).sum();
    let len = out.bytes.len() - start + detached;
    out.bytes[start - 4..start].copy_from_slice(&(len as u32).to_be_bytes());
}
