//! The names that a topic may have, and those of the internal topics.

use super::Topic;

pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";
pub(crate) const INTERNAL_TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];

const NAME_BYTES_MAX: usize = 249;

/// Kafka's rule for names. It is also what keeps a topic inside the data directory.
pub(crate) fn topic_name_fault(name: &str) -> Option<&'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.is_empty() {
        Some("is empty")
    } else if name == "." || name == ".." {
        Some("cannot be '.' or '..'")
    } else if name.len() > NAME_BYTES_MAX {
        Some("is longer than 249 characters")
    } else if !name.bytes().all(is_allowed) {
        Some("may hold only ASCII letters, digits, '.', '_' and '-'")
    } else {
        None
    }
}

impl Topic {
    pub(crate) fn is_internal(&self) -> bool {
        INTERNAL_TOPICS.contains(&&self.name[..])
    }
}
