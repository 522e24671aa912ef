//! Why an operation failed, in words for the client.

use crate::wire::ErrorCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Invalid,
    Forbidden,
    Missing,
    TooLarge,
    Conflict,
    /// Nothing was done, and a retry may succeed.
    Unavailable,
    /// The operation may or may not have taken effect.
    Unknown,
}

#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub(crate) struct Error {
    pub(crate) kind: Kind,
    pub(crate) detail: String,
}

impl Error {
    pub(crate) fn new(kind: Kind, detail: impl Into<String>) -> Self {
        Self {
            kind,
            detail: detail.into(),
        }
    }

    pub(crate) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(Kind::Invalid, detail)
    }

    /// `what` completes "cannot".
    pub(super) fn check(
        code: ErrorCode,
        message: Option<String>,
        what: impl FnOnce() -> String,
    ) -> Result<(), Self> {
        let kind = match code {
            ErrorCode::NONE => return Ok(()),
            ErrorCode::TOPIC_AUTHORIZATION_FAILED
            | ErrorCode::GROUP_AUTHORIZATION_FAILED
            | ErrorCode::CLUSTER_AUTHORIZATION_FAILED => Kind::Forbidden,
            ErrorCode::GROUP_ID_NOT_FOUND => Kind::Missing,
            ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE => Kind::TooLarge,
            ErrorCode::REQUEST_TIMED_OUT
            | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND
            | ErrorCode::NOT_LEADER_OR_FOLLOWER
            | ErrorCode::KAFKA_STORAGE_ERROR => Kind::Unknown,
            code if code.is_retriable() => Kind::Unavailable,
            _ => Kind::Invalid,
        };
        let message = message.or((kind == Kind::Forbidden).then(|| "no ACL allows it".to_owned()));
        let cause =
            message.map_or_else(|| code.to_string(), |message| format!("{message} ({code})"));
        Err(Self::new(kind, format!("cannot {}: {cause}", what())))
    }
}
