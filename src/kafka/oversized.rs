//! Reads a Produce request that is over the size limit, and keeps all but its records. That is
//! enough to tell the client why each partition failed.

use bytes::Bytes;

use super::Fault;
use crate::wire::messages::ProduceRequest;
use crate::wire::{DecodeError, Request, varint};

/// Room for 100,000 partitions.
pub(super) const KEPT_BYTES_MAX: usize = 1 << 20;
const FIRST_FLEXIBLE_VERSION: i16 = 9;
const FIRST_VERSION_WITH_IDS: i16 = 13;

fn malformed(cause: DecodeError) -> Fault {
    let api = ProduceRequest::NAME;
    Fault::Malformed { api, cause }
}

/// `start` is the first bytes of a frame.
pub(super) fn is_produce(start: &[u8]) -> bool {
    matches!(*start, [0, 0, 0, version, ..] if ProduceRequest::VERSIONS.contains(&version.into()))
}

struct Stripper<S> {
    source: S,
    left: usize,
    kept: Vec<u8>,
    is_flexible: bool,
}

impl<S: AsyncFnMut(usize) -> Result<Bytes, Fault>> Stripper<S> {
    async fn read(&mut self, mut len: usize, is_kept: bool) -> Result<(), Fault> {
        self.left = (self.left.checked_sub(len)).ok_or(malformed(DecodeError::Truncated))?;
        if is_kept && self.kept.len() + len > KEPT_BYTES_MAX {
            return Err(Fault::Oversized);
        }
        while len > 0 {
            let bytes = (self.source)(len).await?;
            len -= bytes.len();
            if is_kept {
                self.kept.extend_from_slice(&bytes);
            }
        }
        Ok(())
    }

    async fn keep(&mut self, len: usize) -> Result<&[u8], Fault> {
        self.read(len, true).await?;
        Ok(&self.kept[self.kept.len() - len..])
    }

    async fn varint(&mut self) -> Result<usize, Fault> {
        let start = self.kept.len();
        while self.keep(1).await?[0] >= 0x80 {}
        let value = varint::take_u32(&mut &self.kept[start..]);
        Ok(value.ok_or(malformed(DecodeError::BadVarint))? as usize)
    }

    /// Null counts as zero. `width` is for versions that are not flexible.
    async fn length(&mut self, width: usize) -> Result<usize, Fault> {
        if self.is_flexible {
            return Ok(self.varint().await?.saturating_sub(1));
        }
        let mut bytes = self.keep(width).await?;
        Ok(bytes::Buf::get_int(&mut bytes, width).max(0) as usize)
    }

    async fn string(&mut self) -> Result<(), Fault> {
        let len = self.length(2).await?;
        self.read(len, true).await
    }

    async fn tags(&mut self) -> Result<(), Fault> {
        if self.is_flexible {
            for _ in 0..self.varint().await? {
                let (_tag, len) = (self.varint().await?, self.varint().await?);
                self.read(len, true).await?;
            }
        }
        Ok(())
    }

    async fn partition(&mut self) -> Result<(), Fault> {
        self.keep(4).await?;
        let start = self.kept.len();
        let len = self.length(4).await?;
        self.kept.truncate(start);
        let null: &[u8] = if self.is_flexible { &[0] } else { &[0xff; 4] };
        self.kept.extend_from_slice(null);
        self.read(len, false).await?;
        self.tags().await
    }
}

/// The frame of `len` bytes, with null for every partition's records. `source` gives from one byte
/// up to as many as it is asked for.
pub(super) async fn without_records(
    len: usize,
    source: impl AsyncFnMut(usize) -> Result<Bytes, Fault>,
) -> Result<Bytes, Fault> {
    let mut frame = Stripper {
        source,
        left: len,
        kept: Vec::new(),
        is_flexible: false,
    };
    let header = frame.keep(8).await?;
    let version = i16::from_be_bytes([header[2], header[3]]);
    // The client id has a fixed-width length in every version.
    frame.string().await?;
    frame.is_flexible = version >= FIRST_FLEXIBLE_VERSION;
    frame.tags().await?;
    // The transactional id, the acks and the timeout.
    frame.string().await?;
    frame.keep(6).await?;
    for _ in 0..frame.length(4).await? {
        match version >= FIRST_VERSION_WITH_IDS {
            true => frame.read(16, true).await?,
            false => frame.string().await?,
        }
        for _ in 0..frame.length(4).await? {
            frame.partition().await?;
        }
        frame.tags().await?;
    }
    frame.tags().await?;
    frame.read(frame.left, false).await?;
    Ok(frame.kept.into())
}

/// Also for the fuzzer. The bytes arrive a few at a time.
pub(super) fn strip_in_memory(mut frame: Bytes) -> Option<Bytes> {
    let len = frame.len();
    let source = async |wanted: usize| Ok(frame.split_to(wanted.min(7)));
    futures_util::FutureExt::now_or_never(without_records(len, source))?.ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::messages::{PartitionProduceData, TopicProduceData};
    use crate::wire::{Output, Uuid, encode_request};

    #[test]
    fn only_the_records_are_left_out_and_a_frame_that_is_cut_short_is_an_error() {
        let mut rng = fastrand::Rng::with_seed(1);
        for version in ProduceRequest::VERSIONS.cycle().take(200) {
            let mut request = ProduceRequest {
                transactional_id: rng.bool().then(|| "x".repeat(rng.usize(..200))),
                ..Default::default()
            };
            for _ in 0..rng.usize(..4) {
                let partition = |index| PartitionProduceData {
                    index,
                    records: Some(vec![0x80; 150 * index as usize].into()),
                };
                request.topic_data.push(TopicProduceData {
                    name: "t".repeat(rng.usize(1..200)),
                    topic_id: Uuid([7; 16]),
                    partition_data: (0..rng.i32(0..4)).map(partition).collect(),
                });
            }
            let encoded = |request: &ProduceRequest| {
                let mut output = Output::default();
                encode_request(&mut output, 9, version, "client", request);
                Bytes::copy_from_slice(&output.bytes[4..])
            };
            let whole = encoded(&request);
            assert!(is_produce(&whole));
            assert_eq!(
                strip_in_memory(whole.slice(..rng.usize(..whole.len()))),
                None
            );
            for topic in &mut request.topic_data {
                (topic.partition_data.iter_mut()).for_each(|it| it.records = None);
            }
            assert_eq!(strip_in_memory(whole), Some(encoded(&request)));
        }
    }
}
