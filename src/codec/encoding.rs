//! The encoding of the files we define: big-endian fields inside an envelope
//! of magic, version and CRC32C.

use bytes::{Buf, BufMut, TryGetError};

use crate::wire::Uuid;

const VERSION: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub(crate) &'static str);

pub(crate) const TOO_SHORT: Malformed = Malformed("it ends too early");

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        TOO_SHORT
    }
}

/// Appends `magic`, the version, the body's length, the body and a checksum of them all.
pub(crate) fn seal(out: &mut Vec<u8>, magic: [u8; 4], body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    begin_envelope(out, magic);
    body(out);
    end_envelope(out, start);
}

/// The first half of [`seal`], for a body that is built in steps.
pub(crate) fn begin_envelope(out: &mut Vec<u8>, magic: [u8; 4]) {
    out.put_slice(&magic);
    out.put_u16(VERSION);
    out.put_u32(0);
}

pub(crate) fn end_envelope(out: &mut Vec<u8>, start: usize) {
    set_length(out, start + 4 + size_of_val(&VERSION));
    out.put_u32(crc32c::crc32c(&out[start..]));
}

/// Takes one sealed body from the front of `input`.
pub(crate) fn unseal<'a>(input: &mut &'a [u8], magic: [u8; 4]) -> Result<&'a [u8], Malformed> {
    let whole = *input;
    if take(input, 4)? != magic {
        return Err(Malformed("it does not start with the expected mark"));
    }
    let version = input.try_get_u16()?;
    let body = get_sized(input)?;
    let checksum = crc32c::crc32c(&whole[..whole.len() - input.len()]);
    if input.try_get_u32()? != checksum {
        return Err(Malformed("its checksum does not match"));
    }
    if version != VERSION {
        return Err(Malformed("a newer ringmill wrote it"));
    }
    Ok(body)
}

pub(crate) fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], Malformed> {
    input.split_off(..len).ok_or(TOO_SHORT)
}

/// Appends what `body` writes, after its length.
pub(crate) fn put_sized(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    let at = out.len();
    out.put_u32(0);
    body(out);
    set_length(out, at);
}

/// The length at `at` comes to cover all that follows it.
fn set_length(out: &mut [u8], at: usize) {
    let len = u32::try_from(out.len() - at - 4).expect("metadata is smaller than 4 GiB");
    out[at..at + 4].copy_from_slice(&len.to_be_bytes());
}

pub(crate) fn get_sized<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let len = input.try_get_u32()?;
    take(input, len as usize)
}

pub(crate) fn put_text(out: &mut Vec<u8>, text: &str) {
    put_sized(out, |out| out.put_slice(text.as_bytes()));
}

pub(crate) fn get_text(input: &mut &[u8]) -> Result<String, Malformed> {
    String::from_utf8(get_sized(input)?.to_vec()).map_err(|_| Malformed("a name is not UTF-8"))
}

pub(crate) fn get_uuid(input: &mut &[u8]) -> Result<Uuid, Malformed> {
    Ok(Uuid(input.try_get_u128()?.to_be_bytes()))
}

pub(crate) fn put_list<T>(
    out: &mut Vec<u8>,
    items: impl ExactSizeIterator<Item = T>,
    mut put: impl FnMut(&mut Vec<u8>, T),
) {
    out.put_u32(items.len() as u32);
    items.for_each(|item| put(out, item));
}

/// Grows with the items that are really there, not by the count claimed.
pub(crate) fn get_list<T, C: FromIterator<T>>(
    input: &mut &[u8],
    mut get: impl FnMut(&mut &[u8]) -> Result<T, Malformed>,
) -> Result<C, Malformed> {
    (0..input.try_get_u32()?).map(|_| get(input)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let mut sealed = Vec::new();
        seal(&mut sealed, *b"TEST", |out| put_text(out, "body"));
        let mut body = unseal(&mut &sealed[..], *b"TEST").unwrap();
        assert_eq!(get_text(&mut body).unwrap(), "body");
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(unseal(&mut &damaged[..], *b"TEST").is_err(), "bit {bit}");
            assert!(unseal(&mut &sealed[..bit / 8], *b"TEST").is_err());
        }
    }
}
