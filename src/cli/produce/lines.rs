//! Splits bytes into numbered lines as they arrive, holding at most one line. No I/O.

const BOM: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Line<T> {
    Text(T),
    /// Reported as soon as the limit is passed. The rest of the line is skipped.
    TooLong,
    /// The first line is UTF-16, which cannot be split at single LF bytes.
    Utf16,
}

pub(super) struct Lines {
    bytes_max: usize,
    /// Keeps a BOM and carriage returns.
    is_verbatim: bool,
    /// The number of the current line, from 1.
    number: u64,
    /// The current line so far, or `None` once it is too long.
    partial: Option<Vec<u8>>,
}

impl Lines {
    pub(super) fn new(bytes_max: usize, is_verbatim: bool) -> Self {
        Self {
            bytes_max,
            is_verbatim,
            number: 1,
            partial: Some(Vec::new()),
        }
    }

    #[inline]
    fn classify<'a>(&self, mut line: &'a [u8]) -> Line<&'a [u8]> {
        if !self.is_verbatim {
            if self.number == 1 {
                // Binary data may start with the same BOM, so require UTF-16's zero bytes too.
                if let [0xff, 0xfe, 1..=0xff, 0, 1..=0xff, 0, ..]
                | [0xfe, 0xff, 0, 1..=0xff, 0, ..] = line
                {
                    return Line::Utf16;
                }
                line = line.strip_prefix(BOM).unwrap_or(line);
            }
            line = line.strip_suffix(b"\r").unwrap_or(line);
        }
        match line.len() > self.bytes_max {
            true => Line::TooLong,
            false => Line::Text(line),
        }
    }

    pub(super) fn feed<E>(
        &mut self,
        bytes: &[u8],
        mut take: impl FnMut(u64, Line<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            let piece = &bytes[start..end];
            match self.partial.replace(Vec::new()) {
                Some(held) if held.is_empty() => take(self.number, self.classify(piece))?,
                Some(mut held) => {
                    held.extend_from_slice(piece);
                    take(self.number, self.classify(&held))?;
                }
                None => {}
            }
            (start, self.number) = (end + 1, self.number + 1);
        }
        if let Some(held) = &mut self.partial {
            held.extend_from_slice(&bytes[start..]);
            if held.len() > self.bytes_max + BOM.len() + 1 {
                self.partial = None;
                take(self.number, Line::TooLong)?;
            }
        }
        Ok(())
    }

    /// The last line needs no line end.
    pub(super) fn finish<E>(
        &self,
        take: impl FnOnce(u64, Line<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        match self.partial.as_deref().map(|held| self.classify(held)) {
            None | Some(Line::Text([])) => Ok(()),
            Some(line) => take(self.number, line),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 12;

    fn split<'a>(chunks: impl Iterator<Item = &'a [u8]>, verbatim: bool) -> Vec<Line<Vec<u8>>> {
        let (mut lines, mut seen) = (Lines::new(LIMIT, verbatim), Vec::new());
        let mut take = |number, line: Line<&[u8]>| {
            seen.push(match line {
                Line::Text(text) => Line::Text(text.to_vec()),
                Line::TooLong => Line::TooLong,
                Line::Utf16 => Line::Utf16,
            });
            assert_eq!(number, seen.len() as u64);
            Ok::<(), ()>(())
        };
        chunks.for_each(|chunk| lines.feed(chunk, &mut take).unwrap());
        lines.finish(take).unwrap();
        seen
    }

    #[test]
    fn lines_come_back_whatever_their_ends_and_however_they_arrive() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut file = if rng.bool() { BOM.to_vec() } else { Vec::new() };
            let mut expected = Vec::new();
            for left in (0..rng.usize(..6)).rev() {
                let len = rng.usize(..2 * LIMIT);
                let mut line = Vec::from_iter((0..len).filter_map(|_| rng.choice(*b"a \0\r\xff")));
                line.iter_mut()
                    .skip(len.max(1) - 1)
                    .for_each(|last| *last = b'z');
                file.extend(&line);
                if left > 0 || line.is_empty() || rng.bool() {
                    file.extend(if rng.bool() { &b"\r\n"[..] } else { b"\n" });
                }
                expected.push(if len > LIMIT {
                    Line::TooLong
                } else {
                    Line::Text(line)
                });
            }
            assert_eq!(
                split(file.chunks(rng.usize(1..40)), false),
                expected,
                "seed {seed}"
            );
        }
    }

    #[test]
    fn utf16_is_told_from_binary_and_verbatim_keeps_everything() {
        let first = |file: &[u8], verbatim| split(file.chunks(1), verbatim).remove(0);
        assert_eq!(first(b"\xff\xfea\0\r\0\n\0", false), Line::Utf16);
        assert_eq!(first(b"\xfe\xff\0a\0\n", false), Line::Utf16);
        for (line, verbatim) in [(&b"\xff\xfe\0\x01"[..], false), (b"\xef\xbb\xbfa\r", true)] {
            assert_eq!(first(line, verbatim), Line::Text(line.to_vec()));
        }
    }
}
