//! How a command ends: its message and its exit status.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use super::output::say;
use crate::client;

pub(super) const STATUS_FAILURE: u8 = 1;
/// The same as clap's.
pub(super) const STATUS_USAGE: u8 = 2;
const STATUS_UNREACHABLE: u8 = 3;
/// As a shell reports SIGINT.
pub(super) const STATUS_INTERRUPTED: u8 = 130;

pub(super) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Client(#[from] client::Error),
    /// The error already names its file.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Other(String),
    #[error("interrupted")]
    Interrupted,
    /// The error is already printed, and this is the exit status.
    #[error("failed")]
    Reported(u8),
}

impl Failure {
    /// Prints the error and returns its exit status. A broken pipe counts as success.
    pub(super) fn report(self) -> u8 {
        let status = match &self {
            Self::Reported(status) => return *status,
            Self::Io(error) if error.kind() == ErrorKind::BrokenPipe => return 0,
            Self::Client(error) if error.is_unreachable() => STATUS_UNREACHABLE,
            Self::Interrupted => STATUS_INTERRUPTED,
            _ => STATUS_FAILURE,
        };
        // No hint for an advertised address, which the error already describes in words.
        let hint = match &self {
            Self::Client(client::Error::Unreachable { address, cause })
                if !address.contains(' ') && !cause.ends_with('?') =>
            {
                ". Is a broker running there? Name one with --bootstrap"
            }
            _ => "",
        };
        say(format_args!("error: {self}{hint}"));
        status
    }
}

pub(super) fn exit_code(outcome: Outcome) -> ExitCode {
    ExitCode::from(outcome.map_or_else(Failure::report, |()| 0))
}

/// Runs `work` on every item, even after a failure, and returns the worst status.
pub(super) fn for_each<T>(items: &[T], mut work: impl FnMut(&T) -> Outcome) -> Outcome {
    let statuses = items.iter().filter_map(|item| work(item).err());
    (statuses.map(Failure::report).max()).map_or(Ok(()), |worst| Err(Failure::Reported(worst)))
}

pub(super) fn fail(status: u8, error: impl Display) -> ExitCode {
    // Unlike `eprintln!`, this survives a closed pipe; the status still tells of the failure.
    let _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::from(status)
}
