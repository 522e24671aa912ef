//! Structs that stand alone, behind a 16-bit version: stored records, and the consumer protocol's
//! subscriptions and assignments.

use bytes::Bytes;

use super::field::Field;
use super::reader::Reader;
use super::writer::Writer;
use super::{DecodeError, Message, Output};

pub trait Versioned: Message {
    const FIRST_FLEXIBLE: i16 = i16::MAX;

    fn write_to(&self, version: i16, out: &mut Output) {
        let mut writer = Writer::new(out, version);
        version.write(&mut writer, false);
        writer.set_flexible(version >= Self::FIRST_FLEXIBLE);
        self.encode(&mut writer);
    }

    fn to_bytes(&self, version: i16) -> Bytes {
        let mut out = Output::default();
        self.write_to(version, &mut out);
        out.bytes.into()
    }

    /// Byte fields share `bytes`. What a later version has added at the end is ignored.
    fn parse(bytes: &Bytes, elements_max: usize) -> Result<(i16, Self), DecodeError> {
        let version = i16::from_be_bytes(*bytes.first_chunk().ok_or(DecodeError::Truncated)?);
        let mut reader = Reader::new(bytes, version, elements_max);
        reader.take(size_of::<i16>())?;
        reader.set_flexible(version >= Self::FIRST_FLEXIBLE);
        Ok((version, Self::decode(&mut reader)?))
    }
}
