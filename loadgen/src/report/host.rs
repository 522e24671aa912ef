//! The machine that loadgen runs on.

use std::collections::BTreeMap;
use std::fs::read_to_string;

/// Omits what the system does not report.
pub fn describe() -> BTreeMap<String, String> {
    let (cpus, memory) = (
        read_to_string("/proc/cpuinfo").ok(),
        read_to_string("/proc/meminfo").ok(),
    );
    let field = |text: &Option<String>, name: &str| {
        let line = text.as_ref()?.lines().find(|line| line.starts_with(name))?;
        Some(line.split_once(':')?.1.trim().to_owned())
    };
    let kibibytes =
        field(&memory, "MemTotal").and_then(|it| it.trim_end_matches(" kB").parse::<f64>().ok());
    let count = |text: &String| {
        text.lines()
            .filter(|line| line.starts_with("processor"))
            .count()
    };
    let facts = [
        ("CPU", field(&cpus, "model name")),
        ("CPUs", cpus.as_ref().map(|text| count(text).to_string())),
        (
            "Governor",
            read_to_string("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor").ok(),
        ),
        ("Kernel", read_to_string("/proc/sys/kernel/osrelease").ok()),
        (
            "Memory",
            kibibytes.map(|it| format!("{:.1} GiB", it / f64::from(1 << 20))),
        ),
    ];
    let known =
        |(name, value): (&str, Option<String>)| Some((name.to_owned(), value?.trim().to_owned()));
    facts.into_iter().filter_map(known).collect()
}
