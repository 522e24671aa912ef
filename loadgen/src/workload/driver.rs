//! Kafka driver files of the OpenMessaging Benchmark, which set up the producer and the topic.

use std::path::Path;

use ringmill::config::file::Entry;

use super::file::{Setting, warn};
use super::yaml;
use crate::error::Result;

/// Each producer config that has a flag, the unit of its value, and the Java client's default.
const PRODUCER_KEYS: [(&str, &str, &str, Option<&str>); 6] = [
    ("acks", "acks", "", None),
    ("linger.ms", "linger", "ms", Some("5")),
    ("batch.size", "batch-size", "", Some("16384")),
    ("compression.type", "compression", "", None),
    ("enable.idempotence", "idempotence", "", None),
    (
        "max.in.flight.requests.per.connection",
        "in-flight",
        "",
        None,
    ),
];
/// These do not change the load that loadgen sends.
const OTHER_KEYS: [&str; 9] = [
    "name",
    "driverClass",
    "reset",
    "bootstrap.servers",
    "default.api.timeout.ms",
    "request.timeout.ms",
    "retries",
    "auto.offset.reset",
    "enable.auto.commit",
];

/// The lines of a block of Java properties.
fn properties(block: &Entry) -> impl Iterator<Item = Entry> {
    let lines = (block.line + 1..).zip(block.value.lines().map(str::trim));
    let given = lines.filter(|(_, text)| !text.is_empty() && !text.starts_with(['#', '!']));
    given.map(|(line, text)| {
        let (key, value) = text.split_once(['=', ':']).unwrap_or((text, ""));
        Entry {
            line,
            key: key.trim().to_owned(),
            value: value.trim().to_owned(),
        }
    })
}

pub(super) fn read(path: &Path) -> Result<Vec<Setting>> {
    let (mut settings, mut unused) = (Vec::<Setting>::new(), Vec::new());
    for entry in yaml::entries(path)? {
        match &entry.key.to_ascii_lowercase()[..] {
            "replicationfactor" => settings.push(Setting::of(entry, "replicas")),
            "topicconfig" => settings.extend(properties(&entry).map(|it| Setting {
                value: format!("{}={}", it.key, it.value),
                ..Setting::of(it, "topic-config")
            })),
            "commonconfig" | "producerconfig" => {
                for mut it in properties(&entry) {
                    match PRODUCER_KEYS
                        .iter()
                        .find(|known| known.0.eq_ignore_ascii_case(&it.key))
                    {
                        Some((_, flag, unit, _)) => {
                            it.value = match (*flag, &it.value[..]) {
                                ("acks", "-1") => "all".to_owned(),
                                (_, value) => format!("{value}{unit}"),
                            };
                            // As in a properties file, the last wins.
                            settings.retain(|it| it.flag != *flag);
                            settings.push(Setting::of(it, flag));
                        }
                        None => unused.push(it),
                    }
                }
            }
            "consumerconfig" => unused.extend(properties(&entry)),
            _ => unused.push(entry),
        }
    }
    for Entry { line, key, .. } in unused {
        if !OTHER_KEYS.iter().any(|it| it.eq_ignore_ascii_case(&key)) {
            warn(
                path,
                line,
                format!("loadgen has no equivalent of {key:?}, and ignores it"),
            );
        }
    }
    for (_, flag, unit, default) in PRODUCER_KEYS {
        default.inspect(|it| Setting::add_default(&mut settings, flag, &format!("{it}{unit}")));
    }
    Ok(settings)
}
