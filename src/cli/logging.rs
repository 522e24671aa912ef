//! Sends `tracing` events to standard error, one line each. It starts no thread.

use std::io::{IsTerminal, stderr};

use tracing::Level;

pub(super) fn start(level: Level) {
    let colour_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    tracing_subscriber::fmt()
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal() && !colour_refused)
        .with_max_level(level)
        .with_target(false)
        // A failed write would be reported with `eprintln!`, which panics on a closed pipe.
        .log_internal_errors(false)
        .init();
}
