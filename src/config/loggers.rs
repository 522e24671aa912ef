//! Log levels, for the whole broker and for each of its modules. As in Kafka (KIP-412), they can be
//! altered on one broker until it stops.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};

use super::{Alteration, ConfigError, Described, Edit, Source, names};

const NAMES: [&str; 12] = [
    "root",
    "ringmill::auth",
    "ringmill::controller",
    "ringmill::coordinator",
    "ringmill::http",
    "ringmill::io",
    "ringmill::kafka",
    "ringmill::log",
    "ringmill::node",
    "ringmill::replica",
    "ringmill::server",
    "ringmill::shard",
];
const ROOT: usize = 0;
/// Nothing is logged as fatal.
const LEVELS: [(&str, LevelFilter); 6] = [
    ("FATAL", LevelFilter::OFF),
    ("ERROR", LevelFilter::ERROR),
    ("WARN", LevelFilter::WARN),
    ("INFO", LevelFilter::INFO),
    ("DEBUG", LevelFilter::DEBUG),
    ("TRACE", LevelFilter::TRACE),
];
const INHERITED: usize = usize::MAX;

/// Positions in `LEVELS`, by position in `NAMES`.
static CURRENT: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(INHERITED) }; _];

fn level_of(logger: usize) -> (&'static str, LevelFilter) {
    let set = |logger: usize| LEVELS.get(CURRENT[logger].load(Relaxed)).copied();
    set(logger).or(set(ROOT)).unwrap_or(LEVELS[3])
}

pub(crate) fn set_root(level: Level) {
    let position = LEVELS.iter().position(|it| it.1 == level);
    CURRENT[ROOT].store(position.unwrap_or(INHERITED), Relaxed);
}

/// `tracing` keeps the answer for each call site, until a level changes.
pub(crate) fn is_enabled(event: &Metadata<'_>) -> bool {
    let target = event.target();
    // openraft logs every failed RPC as an error. The broker itself logs what an operator needs.
    if target.starts_with("openraft") {
        return level_of(ROOT).1 == LevelFilter::TRACE && *event.level() <= Level::DEBUG;
    }
    let logger = NAMES.iter().position(|it| target.starts_with(it));
    *event.level() <= level_of(logger.unwrap_or(ROOT)).1
}

pub(crate) fn describe() -> Vec<Described> {
    let logger = |(logger, name)| Described {
        is_dynamic: true,
        ..Described::new(
            name,
            Some(level_of(logger).0.to_owned()),
            Source::Logger,
            "The lowest severity that is logged.",
        )
    };
    NAMES.into_iter().enumerate().map(logger).collect()
}

pub(crate) fn alter(alteration: &Alteration, validate_only: bool) -> Result<(), ConfigError> {
    let change = |(name, edit): (&String, &Edit)| {
        let logger = NAMES.iter().position(|it| it == name);
        let logger = logger.ok_or_else(|| names::unknown("logger", name, NAMES.into_iter()))?;
        let level = match edit {
            Edit::Delete if logger != ROOT => INHERITED,
            Edit::Set(text) => (LEVELS
                .iter()
                .position(|it| it.0.eq_ignore_ascii_case(text.trim())))
            .ok_or_else(|| {
                ConfigError::invalid(
                    name,
                    text,
                    "expected FATAL, ERROR, WARN, INFO, DEBUG or TRACE",
                )
            })?,
            _ => {
                return Err(ConfigError(format!(
                    "the level of {name} cannot be changed in that way"
                )));
            }
        };
        Ok((logger, level))
    };
    let changes: Vec<_> = alteration
        .edits
        .iter()
        .map(change)
        .collect::<Result<_, _>>()?;
    for (logger, level) in changes.into_iter().filter(|_| !validate_only) {
        CURRENT[logger].store(level, Relaxed);
    }
    tracing::callsite::rebuild_interest_cache();
    Ok(())
}
