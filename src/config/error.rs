//! What is wrong with a setting, and where it was given.

use std::fmt;

/// The most characters of a user's text that a message quotes.
pub(super) const QUOTED_CHARS_MAX: usize = 120;

/// One line for each problem, safe to log or to send to a client: the user's text in it is escaped and cut short.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

impl ConfigError {
    pub(super) fn invalid(key: &str, value: &str, why: impl fmt::Display) -> Self {
        Self(format!("invalid value {} for {key}: {why}", quoted(value)))
    }

    /// Fails if there are any problems.
    pub(super) fn all(problems: Vec<Self>) -> Result<(), Self> {
        const SHOWN_MAX: usize = 100;
        let lines = Vec::from_iter(problems.iter().take(SHOWN_MAX).map(|it| &it.0[..]));
        match problems.len() {
            0 => Ok(()),
            1 => Err(Self(lines.concat())),
            count => Err(Self(format!(
                "{count} problems in the settings:\n{}",
                lines.join("\n")
            ))),
        }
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
