//! Workload files of the OpenMessaging Benchmark.

use std::path::Path;

use ringmill::config::file::Entry;

use super::file::{Setting, warn};
use super::yaml;
use crate::error::Result;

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

pub(super) fn read(path: &Path) -> Result<Vec<Setting>> {
    let entries = yaml::entries(path)?;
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
        let Some(&(_, flag, unit)) = found else {
            warn(path, line, format!("ignoring the unknown key {key:?}"));
            continue;
        };
        let value = match (flag, &value.to_ascii_uppercase()[..]) {
            ("keys", "NO_KEY") => "none".to_owned(),
            ("keys", "KEY_ROUND_ROBIN" | "RANDOM_NANO") => "uniform".to_owned(),
            ("rate", "0") => "max".to_owned(),
            ("random-share", _) if !is_randomized => continue,
            ("payload-file", _) if is_randomized => continue,
            ("payload-file", _) => match payload_near(path, &value) {
                Some(found) => found,
                None => {
                    warn(
                        path,
                        line,
                        format!("{value:?} is missing, so the values are random"),
                    );
                    continue;
                }
            },
            _ => value + unit,
        };
        settings.push(Setting::of(Entry { line, key, value }, flag));
    }
    for (flag, value) in [
        ("consumer-groups", "true"),
        ("warmup", "1m"),
        ("partition-by", "record"),
    ] {
        Setting::add_default(&mut settings, flag, value);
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
