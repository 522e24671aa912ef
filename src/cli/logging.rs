//! Sends `tracing` events to standard error, one line each. It starts no thread.

use std::collections::HashMap;
use std::io::{IsTerminal, stderr};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use crate::config::loggers;
use crate::metrics::{self, Counter};

/// Each statement may log this many lines at once, and then this many a second.
const BURST_LINES: f64 = 500.0;
const LINES_PER_SECOND: f64 = 10.0;

struct Allowance {
    lines: f64,
    at: Instant,
    dropped: u64,
}

/// Leaves out no debugging that was asked for, and no administrative change.
#[derive(Default)]
struct RateLimit(Mutex<HashMap<Identifier, Allowance>>);

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let (metadata, now) = (event.metadata(), Instant::now());
        if *metadata.level() > Level::INFO
            || ["change", "dropped"]
                .iter()
                .any(|it| metadata.fields().field(it).is_some())
        {
            return true;
        }
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let own = all.entry(metadata.callsite()).or_insert(Allowance {
            lines: BURST_LINES,
            at: now,
            dropped: 0,
        });
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut own.at, now));
        own.lines = (own.lines + elapsed.as_secs_f64() * LINES_PER_SECOND).min(BURST_LINES);
        if own.lines < 1.0 {
            own.dropped += 1;
            metrics::add(Counter::LogLinesDropped, 1);
            return false;
        }
        own.lines -= 1.0;
        let dropped = std::mem::take(&mut own.dropped);
        drop(all);
        if dropped > 0 {
            tracing::warn!(dropped, "the rate limit left out lines like the next");
        }
        true
    }
}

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
        .with(RateLimit::default())
        .with(filter_fn(loggers::is_enabled))
        .init();
}
