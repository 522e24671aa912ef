//! Produce latency by stage, scraped from ringmill's metrics.

use std::io::{Read, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::client;
use crate::error::{Error, Result};

const METRIC: &str = "ringmill_produce_stage_seconds_";
const ONE_FOR_EACH_SHARD: &str = "ringmill_cpu_seconds_total{";
const PAGE_BYTES_MAX: u64 = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageTime {
    pub stage: String,
    pub mean_us: f64,
    /// The upper bound of the bucket that holds the 99th percentile; `None` if it has none.
    pub p99_at_most_us: Option<f64>,
}

/// One stage's histogram, summed over all shards.
#[derive(Default)]
struct Totals {
    stage: String,
    seconds: f64,
    /// Each bucket's upper bound and cumulative count.
    buckets: Vec<(f64, f64)>,
}

#[derive(Default)]
pub(super) struct Scrape {
    stages: Vec<Totals>,
    pub(super) shards: usize,
}

fn label<'a>(labels: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
    Some(pairs.find(|(key, _)| *key == name)?.1.trim_matches('"'))
}

impl Scrape {
    /// The sum over these nodes.
    pub(super) fn take(addresses: &[String]) -> Result<Self> {
        let pages: Result<String> = addresses
            .iter()
            .map(|it| Self::page_of(it.trim()))
            .collect();
        Ok(Self::parse(&pages?))
    }

    fn page_of(address: &str) -> Result<String> {
        let get = || {
            let dialer = client::dialer();
            let mut stream = dialer.stream(address)?;
            stream.tcp.set_read_timeout(Some(TIMEOUT))?;
            let login = dialer.security.basic_authorization();
            let login = login.map_or(String::new(), |it| format!("Authorization: {it}\r\n"));
            stream.write_all(format!("GET /metrics HTTP/1.0\r\n{login}\r\n").as_bytes())?;
            std::io::read_to_string(stream.take(PAGE_BYTES_MAX))
        };
        let page = get().map_err(|error| client::unreachable(address, error))?;
        if !page.contains(METRIC) {
            return Err(Error::Settings(format!(
                "{address:?} does not serve ringmill's metrics"
            )));
        }
        Ok(page)
    }

    fn parse(page: &str) -> Self {
        let mut scrape = Self::default();
        for line in page.lines() {
            scrape.add(line);
            scrape.shards += usize::from(line.starts_with(ONE_FOR_EACH_SHARD));
        }
        scrape
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let (kind, rest) = line.strip_prefix(METRIC)?.split_once('{')?;
        let (labels, value) = rest.split_once("} ")?;
        let (stage, value) = (label(labels, "stage")?, value.parse::<f64>().ok()?);
        if self.stages.iter().all(|it| it.stage != stage) {
            self.stages.push(Totals {
                stage: stage.to_owned(),
                ..Totals::default()
            });
        }
        let totals = self.stages.iter_mut().find(|it| it.stage == stage)?;
        if kind == "sum" {
            totals.seconds += value;
        }
        let bound = label(labels, "le")?.parse().ok()?;
        match totals.buckets.iter_mut().find(|(known, _)| *known == bound) {
            Some((_, count)) => *count += value,
            None => totals.buckets.push((bound, value)),
        }
        Some(())
    }

    pub(super) fn since(&self, earlier: &Self) -> Vec<StageTime> {
        let difference = |now: &Totals| {
            // A stage may appear only with its first sample.
            let then = earlier.stages.iter().find(|it| it.stage == now.stage);
            let before = |at| {
                then.and_then(|it| it.buckets.get(at))
                    .map_or(0.0, |it: &(f64, f64)| it.1)
            };
            let counts = now.buckets.iter().enumerate();
            let buckets: Vec<_> = counts
                .map(|(at, now)| (now.0, now.1 - before(at)))
                .collect();
            let count = buckets.last().map(|it| it.1).filter(|count| *count > 0.0)?;
            let (p99, _) = buckets.iter().find(|it| it.1 >= 0.99 * count)?;
            Some(StageTime {
                stage: now.stage.clone(),
                mean_us: (now.seconds - then.map_or(0.0, |it| it.seconds)) * 1e6 / count,
                p99_at_most_us: p99.is_finite().then(|| (p99 * 1e6).round()),
            })
        };
        self.stages.iter().filter_map(difference).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_are_summed_and_only_the_interval_counts() {
        let page = |sum: f64, fast: u32, all: u32| {
            let shard = |shard| {
                let labels = format!("shard=\"{shard}\",stage=\"disk\"");
                format!(
                    "{METRIC}sum{{{labels}}} {sum}\n{METRIC}bucket{{le=\"0.001\",{labels}}} {fast}\n\
                     {METRIC}bucket{{le=\"0.002\",{labels}}} {all}\n{METRIC}bucket{{le=\"+Inf\",{labels}}} {all}\n"
                )
            };
            Scrape::parse(&(shard(0) + &shard(1)))
        };
        let expected = StageTime {
            stage: "disk".to_owned(),
            mean_us: 500.0,
            p99_at_most_us: Some(2000.0),
        };
        assert_eq!(
            page(1.5, 1980, 2000).since(&page(1.0, 1000, 1000)),
            [expected]
        );
    }
}
