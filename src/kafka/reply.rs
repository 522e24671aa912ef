//! Encodes a response without copying its record bytes.

use bytes::Bytes;

use crate::io::{Part, Permit, Slice};
use crate::wire::{Output, Request, RequestHeader, encode_response};

/// Most responses fit, so their buffer need not grow.
const USUAL_BYTES: usize = 512;

/// A response, and the records that fill its gaps in order.
pub(super) struct Response<T> {
    pub(super) body: T,
    pub(super) records: Vec<Slice>,
    /// Covers `records`.
    pub(super) memory: Option<Permit>,
}

impl<T> From<T> for Response<T> {
    fn from(body: T) -> Self {
        Self {
            body,
            records: Vec::new(),
            memory: None,
        }
    }
}

pub(crate) struct Encoded {
    pub(crate) parts: Vec<Part>,
    /// Held until the parts are sent.
    pub(crate) memory: Permit,
}

/// `empty_permit` is used if the response brings no permit of its own.
pub(super) fn encode<R: Request>(
    header: RequestHeader,
    response: Response<R::Response>,
    empty_permit: Permit,
) -> Encoded {
    let mut output = Output::default();
    output.bytes.reserve(USUAL_BYTES);
    encode_response::<R>(
        &mut output,
        header.correlation_id,
        header.api_version,
        &response.body,
    );
    let mut memory = response.memory.unwrap_or(empty_permit);
    memory.grow(output.bytes.len());

    let fields = Bytes::from(output.bytes);
    let mut parts = Vec::with_capacity(response.records.len() + output.gaps.len() + 1);
    let (mut records, mut offset) = (response.records.into_iter(), 0);
    for gap in output.gaps {
        parts.push(Part::Heap(fields.slice(offset..gap.at)));
        offset = gap.at;
        let mut missing = gap.len;
        while missing > 0 {
            let slice = records.next().expect("the records fill the gaps");
            missing -= slice.len();
            parts.push(Part::Shared(slice));
        }
    }
    if offset < fields.len() {
        parts.push(Part::Heap(fields.slice(offset..)));
    }
    Encoded { parts, memory }
}
