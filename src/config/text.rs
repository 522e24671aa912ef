//! Decodes the text files that users supply: settings, workloads, results, PEM and passwords.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not text; save the file as UTF-8")]
pub struct NotText {
    pub line: usize,
}

/// Decodes UTF-8, or UTF-16 with a BOM as PowerShell writes it. The result has no BOM, and its
/// lines end in LF.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let is_invalid = |c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    match text.find(is_invalid) {
        Some(position) => Err(NotText {
            line: line_at(&text, position),
        }),
        None => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

/// The same, for a file whose comments may be in any encoding.
pub(crate) fn decode_lossy(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace('\r', "\n")
}

/// The number, from 1, of the line that holds the byte at `position`.
pub(super) fn line_at(text: &str, position: usize) -> usize {
    1 + text.bytes().take(position).filter(|b| *b == b'\n').count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bom_and_line_endings_make_no_difference() {
        let files: [&[u8]; 4] = [
            b"\xc3\xa9\r",
            b"\xef\xbb\xbf\xc3\xa9\r\n",
            b"\xff\xfe\xe9\0\r\0\n\0",
            b"\xfe\xff\0\xe9\0\n",
        ];
        for file in files {
            assert_eq!(decode(file).as_deref(), Ok("é\n"), "{file:?}");
        }
    }

    #[test]
    fn bytes_that_are_not_text_are_reported_by_line() {
        let files: [&[u8]; 3] = [b"a\n\xe9", b"a\nb\0", b"\xff\xfe\n\0a"];
        for file in files {
            assert_eq!(decode(file), Err(NotText { line: 2 }), "{file:?}");
        }
    }
}
