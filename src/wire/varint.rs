//! Base-128 integers: unsigned in messages, zigzag in records.
//!
//! Readers advance the slice, and return `None` if it ends early or the value does not fit.

#[inline]
fn take(input: &mut &[u8], bytes_max: usize) -> Option<u64> {
    match **input {
        [only @ ..0x80, ref rest @ ..] => {
            *input = rest;
            Some(u64::from(only))
        }
        [low, high @ ..0x80, ref rest @ ..] => {
            *input = rest;
            Some(u64::from(low & 0x7f) | u64::from(high) << 7)
        }
        _ => take_long(input, bytes_max),
    }
}

fn take_long(input: &mut &[u8], bytes_max: usize) -> Option<u64> {
    let mut value = 0_u128;
    for (index, &byte) in input.iter().take(bytes_max).enumerate() {
        value |= u128::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *input = &input[index + 1..];
            return value.try_into().ok();
        }
    }
    None
}

#[inline]
pub fn take_u32(input: &mut &[u8]) -> Option<u32> {
    take(input, 5)?.try_into().ok()
}

#[inline]
pub fn take_i32(input: &mut &[u8]) -> Option<i32> {
    take_u32(input).map(|raw| (raw >> 1) as i32 ^ -((raw & 1) as i32))
}

#[inline]
pub fn take_i64(input: &mut &[u8]) -> Option<i64> {
    take(input, 10).map(|raw| (raw >> 1) as i64 ^ -((raw & 1) as i64))
}

#[inline]
pub fn put_unsigned(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, zigzag(value));
}

/// How many bytes `put_signed` writes.
#[inline]
pub fn signed_size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}
