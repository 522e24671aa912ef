//! Sends `tracing` events to standard error, one line each. It starts no thread.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::config::loggers;

pub(super) fn start(level: Level, as_json: bool) {
    let colour_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    loggers::set_root(level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .with_target(false)
        // A failed write would be reported with `eprintln!`, which panics on a closed pipe.
        .log_internal_errors(false);
    let lines = match as_json {
        true => lines.json().flatten_event(true).boxed(),
        false => (lines.with_ansi(stderr().is_terminal() && !colour_refused)).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(filter_fn(loggers::is_enabled))
        .init();
}
