//! Kafka messages and record batches. No I/O.
//!
//! Decoding takes untrusted bytes: it returns an error rather than panic, and
//! allocates only for what it has read. Encoding cannot fail.
//!
//! To add an API, declare it in a file under `messages/` and name it in
//! `tests/messages.rs`.

#[macro_use]
mod declare;

pub mod batch;
pub(crate) mod described;
pub mod embedded;
mod error_code;
mod field;
mod frame;
pub mod messages;
mod numbers;
pub mod partitioner;
mod reader;
pub(crate) mod stored;
mod uuid;
pub(crate) mod varint;
mod versioned;
mod writer;

#[cfg(test)]
mod tests;

pub use error_code::ErrorCode;
pub use field::Records;
pub use frame::{
    Decoded, Message, Request, RequestHeader, decode_request, decode_request_into, decode_response,
    encode_request, encode_response,
};
pub use numbers::{BrokerId, LeaderEpoch, Offset, ProducerId};
pub use reader::DecodeError;
pub use uuid::Uuid;
pub use versioned::Versioned;
pub use writer::{Gap, Output};
