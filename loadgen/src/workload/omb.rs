//! Workload files of the OpenMessaging Benchmark.

use std::path::Path;

use ringmill::config::file::{self, Entry};
use yaml_rust2::parser::{Event, Parser};

use super::file::Setting;
use crate::error::{Error, Result};

/// Each key that has a flag, and the unit of its value.
const KEYS: [(&str, &str, &str); 13] = [
    ("topics", "topics", ""),
    ("partitionsPerTopic", "partitions", ""),
    ("keyDistributor", "keys", ""),
    ("messageSize", "record-size", ""),
    ("payloadFile", "payload-file", ""),
    ("randomBytesRatio", "random-share", ""),
    ("subscriptionsPerTopic", "subscriptions", ""),
    ("consumerPerSubscription", "consumers", ""),
    ("producersPerTopic", "producers", ""),
    ("producerRate", "rate", ""),
    ("consumerBacklogSizeGB", "backlog", "GiB"),
    ("warmupDurationMinutes", "warmup", "m"),
    ("testDurationMinutes", "duration", "m"),
];
/// These do not change the load that loadgen sends.
const OTHER_KEYS: [&str; 4] = [
    "name",
    "useRandomizedPayloads",
    "randomizedPayloadPoolSize",
    "backlogDrainRatio",
];

fn invalid(path: &Path, line: usize, why: impl std::fmt::Display) -> Error {
    Error::Settings(format!("{}: {why}", file::place(path, line)))
}

fn entries(path: &Path) -> Result<Vec<Entry>> {
    let text = file::read_text(path)?;
    let mut parser = Parser::new_from_str(&text);
    let (mut entries, mut key, mut is_open) = (Vec::new(), None, false);
    loop {
        let (event, mark) = (parser.next_token()).map_err(|error| {
            invalid(
                path,
                error.marker().line(),
                format!("invalid YAML: {}", error.info()),
            )
        })?;
        match event {
            Event::StreamEnd => return Ok(entries),
            Event::MappingStart(..) if !is_open => is_open = true,
            Event::Scalar(value, ..) if is_open => match key.take() {
                None => key = Some((mark.line(), value)),
                Some((line, key)) => entries.push(Entry { line, key, value }),
            },
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd | Event::MappingEnd => {}
            _ => return Err(invalid(path, mark.line(), "expected a plain `key: value`")),
        }
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<Setting>> {
    let entries = entries(path)?;
    let is_randomized = entries.iter().any(|it| {
        it.key.eq_ignore_ascii_case("useRandomizedPayloads")
            && it.value.eq_ignore_ascii_case("true")
    });
    let mut settings = Vec::new();
    for Entry { line, key, value } in entries {
        if OTHER_KEYS
            .iter()
            .any(|known| known.eq_ignore_ascii_case(&key))
        {
            continue;
        }
        let found = KEYS
            .iter()
            .find(|(known, ..)| known.eq_ignore_ascii_case(&key));
        let &(_, flag, unit) =
            found.ok_or_else(|| invalid(path, line, format!("unknown key {key:?}")))?;
        let value = match (flag, &value.to_ascii_uppercase()[..]) {
            ("keys", "NO_KEY") => "none".to_owned(),
            ("keys", "KEY_ROUND_ROBIN" | "RANDOM_NANO") => "uniform".to_owned(),
            ("rate", "0") => "max".to_owned(),
            ("random-share", _) if !is_randomized => continue,
            ("payload-file", _) if is_randomized => continue,
            ("payload-file", _) => match payload_near(path, &value) {
                Some(found) => found,
                None => {
                    eprintln!(
                        "warning: {}",
                        invalid(
                            path,
                            line,
                            format!("{value:?} is missing, so the values are random")
                        )
                    );
                    continue;
                }
            },
            _ => value + unit,
        };
        settings.push(Setting {
            line,
            key,
            flag: flag.to_owned(),
            value,
        });
    }
    for (flag, value) in [("consumer-groups", "true"), ("warmup", "1m")] {
        if settings.iter().all(|it| it.flag != flag) {
            settings.push(Setting {
                line: 1,
                key: flag.to_owned(),
                flag: flag.to_owned(),
                value: value.to_owned(),
            });
        }
    }
    Ok(settings)
}

/// `name` is relative to the benchmark's root: an ancestor of the workload, or the current
/// directory.
fn payload_near(workload: &Path, name: &str) -> Option<String> {
    let workload = std::path::absolute(workload).ok()?;
    let roots = workload.ancestors().skip(1).chain([Path::new("")]);
    let found = roots.map(|root| root.join(name)).find(|it| it.is_file())?;
    Some(found.to_string_lossy().into_owned())
}
