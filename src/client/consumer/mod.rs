//! Reading a topic, alone or as a member of a group.

mod fetcher;
mod member;
mod share;

pub(crate) use fetcher::{Fetcher, Sink};
pub(crate) use member::Member;
pub use share::{Delivery, Polled, ShareConsumer};
