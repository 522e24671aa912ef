//! Encoded output, and the cursor that appends to it.

use super::reader::Prefix;
use super::varint;

/// Encoded frames, less any detached record bytes.
#[derive(Debug, Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    /// One for each non-empty `Records::Detached`, in order.
    pub gaps: Vec<Gap>,
}

impl Output {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.gaps.clear();
    }
}

/// The sender must put `len` bytes on the wire just before `Output::bytes[at]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gap {
    pub at: usize,
    pub len: usize,
}

/// Where the count of a struct's tagged fields was written.
#[derive(Clone, Copy)]
pub(super) struct TagCount(usize);

pub struct Writer<'a> {
    out: &'a mut Output,
    version: i16,
    flexible: bool,
}

impl<'a> Writer<'a> {
    /// Starts with fixed-width lengths and no tags, as every header does.
    pub(super) fn new(out: &'a mut Output, version: i16) -> Self {
        Self {
            out,
            version,
            flexible: false,
        }
    }

    pub(super) fn set_flexible(&mut self, flexible: bool) {
        self.flexible = flexible;
    }

    #[inline]
    pub(super) fn version(&self) -> i16 {
        self.version
    }

    #[inline]
    pub(super) fn is_flexible(&self) -> bool {
        self.flexible
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.out.bytes.extend_from_slice(bytes);
    }

    /// Writes a length or count; `None` is null.
    #[inline]
    pub(super) fn length(&mut self, prefix: Prefix, len: Option<usize>) {
        let len = len.map_or(-1, |len| len as i64);
        match prefix {
            _ if self.flexible => varint::put_unsigned(&mut self.out.bytes, (len + 1) as u64),
            Prefix::Short => self.put(&(len as i16).to_be_bytes()),
            Prefix::Long => self.put(&(len as i32).to_be_bytes()),
        }
    }

    /// Truncates the text at 32767 bytes: clients refuse more, even in flexible versions.
    pub(super) fn string(&mut self, text: &str) {
        let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
        self.length(Prefix::Short, Some(text.len()));
        self.put(text.as_bytes());
    }

    #[inline]
    pub(super) fn gap(&mut self, len: usize) {
        if len > 0 {
            self.out.gaps.push(Gap {
                at: self.out.bytes.len(),
                len,
            });
        }
    }

    #[inline]
    pub(super) fn begin_tags(&mut self) -> TagCount {
        self.put(&[0]);
        TagCount(self.out.bytes.len() - 1)
    }

    /// Adds a tagged field, which must leave no gap. No struct has over 127, so the count is a byte.
    pub(super) fn tagged(&mut self, count: TagCount, tag: u32, write: impl FnOnce(&mut Self)) {
        self.out.bytes[count.0] += 1;
        varint::put_unsigned(&mut self.out.bytes, tag.into());
        let start = self.out.bytes.len();
        write(self);
        // The size goes first but is known last.
        let bytes = &mut self.out.bytes;
        let size = bytes.len() - start;
        varint::put_unsigned(bytes, size as u64);
        bytes[start..].rotate_left(size);
    }
}
