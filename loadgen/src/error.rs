//! Everything that ends a run early or fails it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringmill::client;
use ringmill::wire::ErrorCode;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error("cannot reach the broker at {}: {source}", address.escape_debug())]
    Unreachable { address: String, source: io::Error },
    #[error("the broker sent a bad reply: {0}")]
    BadReply(String),
    #[error("{0}")]
    Client(String),
    #[error("the broker speaks no version of {0} that loadgen does")]
    NoCommonVersion(&'static str),
    #[error("the broker refused to {action}: {code}{}", quoted(message))]
    Refused {
        action: String,
        code: ErrorCode,
        message: Option<String>,
    },
    #[error("gave up after {waited:?} without progress: {cause}")]
    Stalled { waited: Duration, cause: String },
    #[error("gave up after {0} separate runs of missing or unacknowledged records")]
    TooManyGaps(usize),
    #[error("the check failed: {0}")]
    CheckFailed(String),
    #[error("no record was acknowledged")]
    NothingAcknowledged,
    #[error("no transaction was committed")]
    NothingCommitted,
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Broker(String),
    #[error("the goal was not met; the best was {0}")]
    GoalMissed(String),
    #[error("cannot read {path:?}: {source}")]
    Input { path: PathBuf, source: io::Error },
    #[error("cannot write {path:?}: {source}")]
    Output { path: PathBuf, source: io::Error },
    #[error("cannot wait for sockets, timers and signals: {0}")]
    EventLoop(io::Error),
}

impl From<ringmill::config::ConfigError> for Error {
    fn from(error: ringmill::config::ConfigError) -> Self {
        Self::Settings(error.to_string())
    }
}

impl From<client::Error> for Error {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Unreachable { address, cause } => Self::Unreachable {
                address,
                source: io::Error::other(cause),
            },
            client::Error::Unsupported(api) => Self::NoCommonVersion(api),
            client::Error::BadReply(cause) => Self::BadReply(cause),
            other => Self::Client(other.to_string()),
        }
    }
}

impl Error {
    pub fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Input {
            path: path.to_owned(),
            source,
        }
    }

    pub fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Output {
            path: path.to_owned(),
            source,
        }
    }

    pub fn bad_reply(cause: impl ToString) -> Self {
        Self::BadReply(cause.to_string())
    }

    /// Turns a broker's error code into an error that says what was asked.
    pub fn check(
        code: ErrorCode,
        message: &Option<String>,
        action: impl FnOnce() -> String,
    ) -> Result<()> {
        match code {
            ErrorCode::NONE => Ok(()),
            _ => Err(Self::Refused {
                action: action(),
                code,
                message: message.clone(),
            }),
        }
    }

    /// Whether the run can continue after a metadata refresh.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Unreachable { .. } => true,
            Self::Refused { code, .. } => {
                code.is_retriable() || *code == ErrorCode::OFFSET_OUT_OF_RANGE
            }
            _ => false,
        }
    }
}

fn quoted(message: &Option<String>) -> String {
    message
        .as_ref()
        .map(|text| format!(" {text:?}"))
        .unwrap_or_default()
}
