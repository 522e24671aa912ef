//! Reading a topic, alone or as a member of a group.

mod fetcher;
mod member;

pub(crate) use fetcher::{Fetcher, Sink};
pub(crate) use member::Member;
