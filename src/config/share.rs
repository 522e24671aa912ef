//! The values of a share group's settings.

use std::time::Duration;

use super::format::Format;
use super::{ConfigError, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShareOrdering {
    None,
    Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoOffsetReset {
    Earliest,
    Latest,
    ByDuration(Duration),
}

pub(super) struct OffsetResets;

/// As Java's `Duration` reads ISO 8601: days, hours, minutes and seconds.
fn iso_duration(text: &str) -> Option<Duration> {
    let (days, time) = text
        .strip_prefix('p')
        .map(|it| it.split_once('t').unwrap_or((it, "")))?;
    let mut seconds = None;
    for (mut rest, units) in [
        (days, &[('d', 86_400.0)][..]),
        (time, &[('h', 3600.0), ('m', 60.0), ('s', 1.0)]),
    ] {
        for (unit, factor) in units {
            if let Some((number, after)) = rest.split_once(*unit) {
                *seconds.get_or_insert(0.0) +=
                    number.parse::<f64>().ok().filter(|it| *it >= 0.0)? * factor;
                rest = after;
            }
        }
        rest.is_empty().then_some(())?;
    }
    Duration::try_from_secs_f64(seconds.filter(|it| *it < 1e12)?).ok()
}

impl Format<AutoOffsetReset> for OffsetResets {
    fn accepts(&self) -> String {
        "earliest, latest, or a time such as by_duration:PT2H".to_owned()
    }

    fn read(&self, text: &str) -> Option<AutoOffsetReset> {
        match &text.trim().to_ascii_lowercase()[..] {
            "earliest" => Some(AutoOffsetReset::Earliest),
            "latest" => Some(AutoOffsetReset::Latest),
            other => {
                iso_duration(other.strip_prefix("by_duration:")?).map(AutoOffsetReset::ByDuration)
            }
        }
    }

    fn show(&self, value: &AutoOffsetReset) -> Option<String> {
        Some(match value {
            AutoOffsetReset::Earliest => "earliest".to_owned(),
            AutoOffsetReset::Latest => "latest".to_owned(),
            AutoOffsetReset::ByDuration(age) => format!("by_duration:PT{}S", age.as_secs_f64()),
        })
    }
}

/// The prefix keeps whoever may alter a group from having the broker write to any topic.
pub(super) fn check_dead_letter_topic(settings: &Settings, name: &str) -> Result<(), ConfigError> {
    let prefix = settings.dead_letter_prefix.as_deref().unwrap_or_default();
    let reason = match name.starts_with("__") {
        true => "must not start with __".to_owned(),
        false if name.starts_with(prefix) => return Ok(()),
        false => format!("must start with {prefix:?} (errors.deadletterqueue.topic.name.prefix)"),
    };
    Err(ConfigError::invalid(
        "errors.deadletterqueue.topic.name",
        name,
        reason,
    ))
}

#[test]
fn durations_are_read_as_in_java() {
    for (text, ms) in [
        ("PT2H", Some(7_200_000)),
        ("p1dT1m0.5s", Some(86_460_500)),
        ("P2D", Some(172_800_000)),
        ("PT", None),
        ("PT-1S", None),
        ("P1H", None),
        ("PT1S2H", None),
        ("PTinfS", None),
    ] {
        let read = OffsetResets.read(&format!("by_duration:{text}"));
        assert_eq!(
            read,
            ms.map(|it| AutoOffsetReset::ByDuration(Duration::from_millis(it))),
            "{text}"
        );
        assert_eq!(
            read.and_then(|it| OffsetResets.read(&OffsetResets.show(&it)?)),
            read
        );
    }
}
