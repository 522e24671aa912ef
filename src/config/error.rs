//! What is wrong with a setting, and where it was given.

use std::fmt;

/// The most characters of a user's text that a message quotes.
pub(super) const QUOTED_CHARS_MAX: usize = 120;

/// One line, safe to log or to send to a client: the user's text in it is escaped and cut short.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

impl ConfigError {
    pub(super) fn invalid(key: &str, value: &str, why: impl fmt::Display) -> Self {
        Self(format!("invalid value {} for {key}: {why}", quoted(value)))
    }

    /// Says where the mistake is: a file and line, a variable or a flag.
    pub(super) fn at(self, place: impl fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(QUOTED_CHARS_MAX) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
