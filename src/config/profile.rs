//! Tuning profiles: named sets of the settings that change speed and nothing else.

use std::path::Path;

use super::ConfigError;
use super::error::quoted;
use super::file::{self, Entry};

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../tuning/", $name, ".toml")))),*]
    };
}

const PROFILES: [(&str, &str); 4] = built_in!("balanced", "throughput", "latency", "small");

/// The only keys that a profile may set, so that it cannot weaken durability or change what clients
/// see.
pub(super) const TUNABLE_KEYS: [&str; 15] = [
    "memory",
    "shard.spin.us",
    "shard.balance.interval.ms",
    "journal.bytes",
    "journal.bypass.bytes",
    "journal.linger.us",
    "journal.share.bytes",
    "segment.write.bytes",
    "segment.write.depth",
    "tail.cache.bytes",
    "fetch.read.ahead.bytes",
    "fetch.splice.min.bytes",
    "socket.send.buffer.bytes",
    "socket.receive.buffer.bytes",
    "log.cleaner.rest.us",
];

/// A built-in name wins over a file of that name.
pub(super) fn read(choice: &Path) -> Result<Vec<Entry>, ConfigError> {
    let name = choice.to_string_lossy();
    let is_chosen = |(known, _): &&(&str, &str)| known.eq_ignore_ascii_case(name.trim());
    match PROFILES.iter().find(is_chosen) {
        Some((_, text)) => file::parse(choice, text),
        None if choice.exists() => file::read(choice),
        None => Err(ConfigError(format!(
            "the profile {} is neither a file nor one of {}",
            quoted(&name),
            PROFILES.map(|(name, _)| name).join(", ")
        ))),
    }
}
