//! A key or a value as one field of a reply's line.

use std::fmt::{self, Display, Formatter, Write};

pub(super) struct Field<'a>(pub(super) Option<&'a [u8]>);

fn encode(bytes: &[u8], out: &mut Formatter<'_>) -> fmt::Result {
    bytes.iter().try_for_each(|byte| write!(out, "%{byte:02X}"))
}

impl Display for Field<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let bytes = match self.0 {
            None => return out.write_str("null"),
            Some(b"null") => return out.write_str("%6Eull"),
            Some(bytes) => bytes,
        };
        for chunk in bytes.utf8_chunks() {
            for letter in chunk.valid().chars() {
                match letter.is_control() || matches!(letter, ',' | '%' | '\u{2028}' | '\u{2029}') {
                    true => encode(letter.encode_utf8(&mut [0; 4]).as_bytes(), out)?,
                    false => out.write_char(letter)?,
                }
            }
            encode(chunk.invalid(), out)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_make_one_field_that_decodes_to_them() {
        assert_eq!(
            Field(Some("a,b %é\n".as_bytes())).to_string(),
            "a%2Cb %25é%0A"
        );
        let mut rng = fastrand::Rng::with_seed(1);
        let random = (0..2000).map(|_| Vec::from_iter((0..rng.usize(..20)).map(|_| rng.u8(..))));
        for bytes in random.chain([b"null".to_vec()]) {
            let field = Field(Some(&bytes)).to_string();
            assert!(field != "null" && !field.contains(|it: char| it == ',' || it.is_control()));
            assert_eq!(
                Vec::from_iter(percent_encoding::percent_decode_str(&field)),
                bytes
            );
        }
    }
}
