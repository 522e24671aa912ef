//! The shard's receive buffers. Requests are read into them, and keep them until they are handled.

use std::cell::RefCell;

use bytes::{Bytes, BytesMut};

const BUFFER_BYTES: usize = 128 << 10;
/// While requests keep all of these, further ones get memory of their exact size.
const BUFFERS_MAX: usize = 4;

thread_local! {
    static BUFFERS: RefCell<Vec<BytesMut>> = const { RefCell::new(Vec::new()) };
}

fn with_room<T>(room: usize, work: impl FnOnce(Option<&mut BytesMut>) -> T) -> T {
    BUFFERS.with_borrow_mut(|buffers| {
        // Starting over as soon as possible keeps the buffer in the CPU's cache.
        let has_room = |it: &mut BytesMut| it.try_reclaim(BUFFER_BYTES) || it.capacity() >= room;
        match buffers.iter_mut().position(has_room) {
            Some(found) => work(Some(&mut buffers[found])),
            None if buffers.len() == BUFFERS_MAX => work(None),
            None => work(Some(
                buffers.push_mut(BytesMut::with_capacity(BUFFER_BYTES)),
            )),
        }
    })
}

/// Returns what `write` appends, which is at most `room` bytes and far less than a buffer.
pub(super) fn fill<T>(room: usize, write: impl FnOnce(&mut BytesMut) -> T) -> (Bytes, T) {
    with_room(room, |buffer| match buffer {
        Some(buffer) => {
            let outcome = write(buffer);
            (buffer.split().freeze(), outcome)
        }
        None => {
            let mut own = BytesMut::with_capacity(room);
            let outcome = write(&mut own);
            (Bytes::copy_from_slice(&own), outcome)
        }
    })
}

/// An empty buffer for a frame that arrives in pieces.
pub(super) fn take(capacity: usize) -> BytesMut {
    let carve = |buffer: &mut BytesMut| {
        let rest = buffer.split_off(capacity);
        std::mem::replace(buffer, rest)
    };
    (capacity <= BUFFER_BYTES / 2)
        .then(|| with_room(capacity, |buffer| buffer.map(carve)))
        .flatten()
        .unwrap_or_else(|| BytesMut::with_capacity(capacity))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(byte: u8) -> Bytes {
        fill(BUFFER_BYTES / 2, |buffer| buffer.resize(1000, byte)).0
    }

    #[test]
    fn a_buffer_is_used_again_once_its_requests_are_gone() {
        let first = read(1).as_ptr();
        assert_eq!(read(2).as_ptr(), first);
    }

    #[test]
    fn requests_that_stay_keep_their_bytes_and_a_limited_number_of_buffers() {
        let kept = Vec::from_iter((0..1000).map(|number| read(number as u8)));
        for (number, bytes) in kept.iter().enumerate() {
            assert_eq!(bytes[..], [number as u8; 1000]);
        }
        assert_eq!(BUFFERS.with_borrow(Vec::len), BUFFERS_MAX);
        assert_eq!(take(BUFFER_BYTES / 2).capacity(), BUFFER_BYTES / 2);
    }
}
