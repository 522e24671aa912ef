//! How each type of field is encoded.

use std::borrow::Cow;

use bytes::Bytes;

use super::reader::{Prefix, Reader};
use super::writer::Writer;
use super::{DecodeError, ErrorCode, Message, Uuid};

/// Room made for an array before its elements have proved to be there.
const ELEMENTS_RESERVED_MAX: usize = 16;

/// `nullable` says whether the schema allows null in the version at hand.
pub trait Field: Sized {
    fn write(&self, writer: &mut Writer<'_>, nullable: bool);
    fn read(reader: &mut Reader<'_>, nullable: bool) -> Result<Self, DecodeError>;

    #[inline]
    fn visit_errors(&self, _: &mut impl FnMut(ErrorCode)) {}

    /// Like `read`, but may keep the memory that `self` has.
    #[inline]
    fn read_into(&mut self, reader: &mut Reader<'_>, nullable: bool) -> Result<(), DecodeError> {
        *self = Self::read(reader, nullable)?;
        Ok(())
    }
}

/// A field that opens with its length, and so has a null form.
pub trait Prefixed: Field {
    const PREFIX: Prefix;
    fn read_body(reader: &mut Reader<'_>, len: usize) -> Result<Self, DecodeError>;

    #[inline]
    fn read_present(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let len = present_length(reader, Self::PREFIX)?;
        Self::read_body(reader, len)
    }
}

#[inline]
fn present_length(reader: &mut Reader<'_>, prefix: Prefix) -> Result<usize, DecodeError> {
    reader.length(prefix)?.ok_or(DecodeError::UnexpectedNull)
}

/// Record batches in a message. Null decodes as empty, and null is never sent: librdkafka
/// cannot parse it (KAFKA-18646).
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Records {
    Inline(Bytes),
    /// This many bytes, which the sender supplies where the encoder notes a [`super::Gap`].
    Detached(usize),
}

impl Default for Records {
    fn default() -> Self {
        Self::Inline(Bytes::new())
    }
}

macro_rules! fixed_width {
    ($($type:ty: $to_bytes:expr, $from_bytes:expr;)*) => {$(
        impl Field for $type {
            #[inline]
            fn write(&self, writer: &mut Writer<'_>, _: bool) {
                writer.put(&$to_bytes(*self));
            }

            #[inline]
            fn read(reader: &mut Reader<'_>, _: bool) -> Result<Self, DecodeError> {
                reader.fixed().map($from_bytes)
            }
        }
    )*};
}

fixed_width! {
    i8: i8::to_be_bytes, i8::from_be_bytes;
    i16: i16::to_be_bytes, i16::from_be_bytes;
    u16: u16::to_be_bytes, u16::from_be_bytes;
    i32: i32::to_be_bytes, i32::from_be_bytes;
    i64: i64::to_be_bytes, i64::from_be_bytes;
    f64: f64::to_be_bytes, f64::from_be_bytes;
    bool: |flag| [u8::from(flag)], |[byte]: [u8; 1]| byte != 0;
    Uuid: |id: Uuid| id.0, Uuid;
}

impl Field for ErrorCode {
    #[inline]
    fn write(&self, writer: &mut Writer<'_>, _: bool) {
        self.0.write(writer, false);
    }

    #[inline]
    fn read(reader: &mut Reader<'_>, _: bool) -> Result<Self, DecodeError> {
        i16::read(reader, false).map(Self)
    }

    #[inline]
    fn visit_errors(&self, visit: &mut impl FnMut(ErrorCode)) {
        if *self != Self::NONE {
            visit(*self);
        }
    }
}

impl Field for String {
    fn write(&self, writer: &mut Writer<'_>, _: bool) {
        writer.string(self);
    }

    fn read(reader: &mut Reader<'_>, _: bool) -> Result<Self, DecodeError> {
        Self::read_present(reader)
    }

    fn read_into(&mut self, reader: &mut Reader<'_>, _: bool) -> Result<(), DecodeError> {
        let len = present_length(reader, Self::PREFIX)?;
        read_text(reader, len).map(|text| text.as_ref().clone_into(self))
    }
}

impl Prefixed for String {
    const PREFIX: Prefix = Prefix::Short;

    fn read_body(reader: &mut Reader<'_>, len: usize) -> Result<Self, DecodeError> {
        read_text(reader, len).map(Cow::into_owned)
    }
}

/// Like Kafka, replaces bytes that are not UTF-8, so a bad name gets its API's own error.
fn read_text<'a>(reader: &mut Reader<'a>, len: usize) -> Result<Cow<'a, str>, DecodeError> {
    const BYTES_MAX: usize = i16::MAX as usize;
    if len > BYTES_MAX {
        return Err(DecodeError::StringTooLong);
    }
    // Replacing makes it longer, and it must still be possible to store it whole.
    Some(String::from_utf8_lossy(reader.take(len)?))
        .filter(|text| text.len() <= BYTES_MAX)
        .ok_or(DecodeError::StringTooLong)
}

impl Field for Bytes {
    fn write(&self, writer: &mut Writer<'_>, _: bool) {
        writer.length(Self::PREFIX, Some(self.len()));
        writer.put(self);
    }

    fn read(reader: &mut Reader<'_>, _: bool) -> Result<Self, DecodeError> {
        Self::read_present(reader)
    }
}

impl Prefixed for Bytes {
    const PREFIX: Prefix = Prefix::Long;

    #[inline]
    fn read_body(reader: &mut Reader<'_>, len: usize) -> Result<Self, DecodeError> {
        reader.share(len)
    }
}

impl Field for Records {
    fn write(&self, writer: &mut Writer<'_>, _: bool) {
        match self {
            Self::Inline(bytes) => bytes.write(writer, false),
            Self::Detached(len) => {
                writer.length(Bytes::PREFIX, Some(*len));
                writer.gap(*len);
            }
        }
    }

    fn read(reader: &mut Reader<'_>, _: bool) -> Result<Self, DecodeError> {
        Ok(Self::Inline(
            Option::read(reader, true)?.unwrap_or_default(),
        ))
    }
}

impl<T: Field> Field for Vec<T> {
    #[inline]
    fn visit_errors(&self, visit: &mut impl FnMut(ErrorCode)) {
        self.iter().for_each(|it| it.visit_errors(visit));
    }

    fn write(&self, writer: &mut Writer<'_>, _: bool) {
        writer.length(Self::PREFIX, Some(self.len()));
        for element in self {
            element.write(writer, false);
        }
    }

    fn read(reader: &mut Reader<'_>, _: bool) -> Result<Self, DecodeError> {
        Self::read_present(reader)
    }

    fn read_into(&mut self, reader: &mut Reader<'_>, _: bool) -> Result<(), DecodeError> {
        let count = present_length(reader, Self::PREFIX)?;
        read_elements(self, reader, count)
    }
}

impl<T: Field> Prefixed for Vec<T> {
    const PREFIX: Prefix = Prefix::Long;

    fn read_body(reader: &mut Reader<'_>, count: usize) -> Result<Self, DecodeError> {
        let mut elements = Vec::new();
        read_elements(&mut elements, reader, count).map(|()| elements)
    }
}

fn read_elements<T: Field>(
    elements: &mut Vec<T>,
    reader: &mut Reader<'_>,
    count: usize,
) -> Result<(), DecodeError> {
    reader.admit_elements(count)?;
    elements.truncate(count);
    for element in elements.iter_mut() {
        element.read_into(reader, false)?;
    }
    elements.reserve_exact((count - elements.len()).min(ELEMENTS_RESERVED_MAX));
    for _ in elements.len()..count {
        elements.push(T::read(reader, false)?);
    }
    Ok(())
}

impl<T: Prefixed> Field for Option<T> {
    fn write(&self, writer: &mut Writer<'_>, nullable: bool) {
        match self {
            Some(value) => value.write(writer, false),
            None => writer.length(T::PREFIX, (!nullable).then_some(0)),
        }
    }

    fn read(reader: &mut Reader<'_>, nullable: bool) -> Result<Self, DecodeError> {
        match reader.length(T::PREFIX)? {
            Some(len) => T::read_body(reader, len).map(Some),
            None if nullable => Ok(None),
            None => Err(DecodeError::UnexpectedNull),
        }
    }
}

impl<M: Message> Field for M {
    #[inline]
    fn visit_errors(&self, visit: &mut impl FnMut(ErrorCode)) {
        self.for_each_error(visit);
    }

    fn write(&self, writer: &mut Writer<'_>, _: bool) {
        self.encode(writer);
    }

    fn read(reader: &mut Reader<'_>, _: bool) -> Result<Self, DecodeError> {
        Self::decode(reader)
    }

    fn read_into(&mut self, reader: &mut Reader<'_>, _: bool) -> Result<(), DecodeError> {
        self.decode_into(reader)
    }
}
