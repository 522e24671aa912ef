//! Why an operation failed, and whether trying again could help.

use std::io::{self, ErrorKind};
use std::time::Duration;

use crate::wire::ErrorCode;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: String },
    /// TLS failed, at either end.
    #[error("cannot connect securely to {address}: {cause}")]
    Insecure { address: String, cause: String },
    #[error("the broker's reply makes no sense: {0}")]
    BadReply(String),
    #[error("the broker does not support {0} in any version that is spoken here")]
    Unsupported(&'static str),
    #[error("cannot {what}: {}", reason(*.code, .message))]
    Refused {
        what: String,
        code: ErrorCode,
        message: Option<String>,
    },
    #[error("{0} does not exist")]
    Missing(String),
    #[error("{last}; gave up after {after:?}")]
    GaveUp { last: Box<Error>, after: Duration },
}

fn reason(code: ErrorCode, message: &Option<String>) -> String {
    let default_message = match code {
        ErrorCode::NON_EMPTY_GROUP => "it has members; stop them first",
        ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC => "members of the group read that topic",
        ErrorCode::GROUP_ID_NOT_FOUND => "there is no such group",
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL => {
            "it is a share group, or its members do not offer the range assignor"
        }
        ErrorCode::INVALID_TOPIC_EXCEPTION => {
            "a topic's name is 1 to 249 letters, digits, '.', '_' and '-'"
        }
        ErrorCode::TOPIC_AUTHORIZATION_FAILED
        | ErrorCode::GROUP_AUTHORIZATION_FAILED
        | ErrorCode::CLUSTER_AUTHORIZATION_FAILED
        | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => "no ACL allows it",
        ErrorCode::LEADER_NOT_AVAILABLE => "it has no leader",
        ErrorCode::NOT_ENOUGH_REPLICAS => "fewer replicas are in sync than min.insync.replicas",
        ErrorCode::OFFSET_OUT_OF_RANGE => "the offset is outside the log",
        ErrorCode::POLICY_VIOLATION => "the topic's settings forbid it",
        ErrorCode::KAFKA_STORAGE_ERROR => {
            "it is offline, or its disk is full; the broker's log says why"
        }
        ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER => "the broker has lost records sent before",
        _ => "",
    };
    let given = message.as_deref().filter(|text| !text.is_empty());
    match given.unwrap_or(default_message).trim_end_matches('.') {
        "" => code.to_string(),
        text => format!("{text} ({code})"),
    }
}

impl Error {
    pub fn unreachable(address: &str, cause: &io::Error) -> Self {
        let is_tls_failure = cause.kind() == ErrorKind::InvalidData;
        let cause = match cause.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => "it does not answer".to_owned(),
            ErrorKind::UnexpectedEof => "it closed the connection".to_owned(),
            _ => cause.to_string(),
        };
        let address = address.to_owned();
        if is_tls_failure {
            return Self::Insecure { address, cause };
        }
        Self::Unreachable { address, cause }
    }

    pub(crate) fn refused(code: ErrorCode, message: Option<String>, what: String) -> Self {
        Self::Refused {
            what,
            code,
            message,
        }
    }

    /// `what` completes "cannot ...".
    pub(crate) fn check(
        code: ErrorCode,
        message: Option<String>,
        what: impl FnOnce() -> String,
    ) -> Result<()> {
        match code {
            ErrorCode::NONE => Ok(()),
            _ => Err(Self::refused(code, message, what())),
        }
    }

    pub(crate) fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub(crate) fn is_transient(&self) -> bool {
        let is_retriable = |code: ErrorCode| {
            code.is_retriable()
                || [
                    ErrorCode::CONCURRENT_TRANSACTIONS,
                    ErrorCode::BROKER_NOT_AVAILABLE,
                ]
                .contains(&code)
        };
        matches!(self, Self::Unreachable { .. }) || self.code().is_some_and(is_retriable)
    }

    pub(crate) fn is_unreachable(&self) -> bool {
        match self {
            Self::GaveUp { last, .. } => last.is_unreachable(),
            other => matches!(other, Self::Unreachable { .. }),
        }
    }
}
