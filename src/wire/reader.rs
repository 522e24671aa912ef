//! A bounds-checked cursor over one frame, with a budget of array elements.

use bytes::Bytes;

use super::varint;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message ends in the middle of a field")]
    Truncated,
    #[error("a variable-length integer is cut short or too large")]
    BadVarint,
    #[error("a field that cannot be null is null")]
    UnexpectedNull,
    #[error("a string is longer than 32767 bytes")]
    StringTooLong,
    #[error("the message holds more array elements than the limit of {0}")]
    TooManyElements(usize),
    #[error("{api} version {version} is not supported")]
    UnsupportedVersion { api: &'static str, version: i16 },
}

/// The width of a length in versions that are not flexible.
#[derive(Clone, Copy)]
pub enum Prefix {
    Short,
    Long,
}

pub struct Reader<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    elements: usize,
    elements_max: usize,
}

impl<'a> Reader<'a> {
    /// Starts with fixed-width lengths and no tags, as every header does.
    pub(super) fn new(frame: &'a Bytes, version: i16, elements_max: usize) -> Self {
        Self {
            frame,
            rest: frame,
            version,
            flexible: false,
            elements: 0,
            elements_max,
        }
    }

    pub(super) fn set_flexible(&mut self, flexible: bool) {
        self.flexible = flexible;
    }

    #[inline]
    pub(super) fn version(&self) -> i16 {
        self.version
    }

    pub(super) fn elements(&self) -> usize {
        self.elements
    }

    #[inline]
    pub(super) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (bytes, rest) = self
            .rest
            .split_first_chunk()
            .ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..len).ok_or(DecodeError::Truncated)
    }

    /// Like `take`, but the result keeps the frame alive instead of borrowing it.
    #[inline]
    pub(super) fn share(&mut self, len: usize) -> Result<Bytes, DecodeError> {
        Ok(self.frame.slice_ref(self.take(len)?))
    }

    #[inline]
    fn varint(&mut self) -> Result<u32, DecodeError> {
        varint::take_u32(&mut self.rest).ok_or(DecodeError::BadVarint)
    }

    /// Reads a length or count; `None` is null.
    #[inline]
    pub(super) fn length(&mut self, prefix: Prefix) -> Result<Option<usize>, DecodeError> {
        Ok(match prefix {
            _ if self.flexible => (self.varint()? as usize).checked_sub(1),
            Prefix::Short => i16::from_be_bytes(self.fixed()?).try_into().ok(),
            Prefix::Long => i32::from_be_bytes(self.fixed()?).try_into().ok(),
        })
    }

    /// Charges an array's claimed count to the budget, before any element is read.
    #[inline]
    pub(super) fn admit_elements(&mut self, count: usize) -> Result<(), DecodeError> {
        if count > self.rest.len() {
            return Err(DecodeError::Truncated);
        }
        if count > self.elements_max - self.elements {
            return Err(DecodeError::TooManyElements(self.elements_max));
        }
        self.elements += count;
        Ok(())
    }

    /// Offers each tagged field to `read`, confined to that field; what it leaves is skipped.
    #[inline]
    pub(super) fn tags(
        &mut self,
        mut read: impl FnMut(u32, &mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let tag = self.varint()?;
            let size = self.varint()?;
            let field = self.take(size as usize)?;
            let after = std::mem::replace(&mut self.rest, field);
            read(tag, self)?;
            self.rest = after;
        }
        Ok(())
    }
}
