//! Making a run's topics, and removing those that it made.

use std::time::{Duration, Instant};

use super::Interrupt;
use crate::client::Cluster;
use crate::error::{Error, Result};
use crate::workload::{Target, Workload};

const PARTITIONS_DEFAULT: i32 = 8;
const READY_TIMEOUT: Duration = Duration::from_secs(60);
const READY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Topics {
    pub clusters: Vec<Cluster>,
    /// Positions in `clusters`.
    to_remove: Vec<usize>,
}

impl Topics {
    /// Returns each partition's end, by topic. All topics have as many partitions.
    pub fn prepare(
        &mut self,
        (target, name): (&Target, &str),
        workload: &Workload,
        interrupt: &Interrupt,
    ) -> Result<Vec<Vec<i64>>> {
        let partitions = workload.partitions.unwrap_or(PARTITIONS_DEFAULT);
        for number in 0..workload.topics as usize {
            interrupt.check()?;
            let name = match workload.topics {
                1 => name.to_owned(),
                _ => format!("{name}-{number}"),
            };
            let mut cluster = Cluster::new(&target.bootstrap, name.clone());
            let replicas = workload.replicas.unwrap_or(1);
            if cluster.create_topic(partitions, replicas, &workload.topic_config)? {
                self.to_remove
                    .extend((!target.keep_topic).then_some(number));
            } else if workload.replicas.is_some() || !workload.topic_config.is_empty() {
                eprintln!("warning: topic {name:?} exists, and keeps its replicas and configs");
            }
            self.clusters.push(cluster);
        }
        let (mut ends, mut expected) = (Vec::new(), workload.partitions);
        for cluster in &mut self.clusters {
            let offsets = retry_until_ready(interrupt, || {
                let mut routes = cluster.routes()?;
                routes
                    .missing
                    .take()
                    .map_or_else(|| routes.end_offsets(), Err)
            })?;
            let found = offsets.len() as i32;
            let (topic, asked) = (cluster.topic(), *expected.get_or_insert(found));
            if asked != found {
                let message = format!("topic {topic:?} has {found} partitions, not {asked}");
                return Err(Error::Settings(message));
            }
            ends.push(offsets);
        }
        Ok(ends)
    }
}

impl Drop for Topics {
    fn drop(&mut self) {
        for &number in &self.to_remove {
            let cluster = &mut self.clusters[number];
            if let Err(error) = cluster.delete_topic() {
                eprintln!(
                    "warning: topic {:?} is left behind, with any after it: {error}",
                    cluster.topic()
                );
                return;
            }
        }
    }
}

/// A broker refuses for a while after it starts, or after a topic is created.
pub fn retry_until_ready<T>(
    interrupt: &Interrupt,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        interrupt.check()?;
        match attempt() {
            Err(Error::Refused { code, .. })
                if code.is_retriable() && started.elapsed() < READY_TIMEOUT =>
            {
                std::thread::sleep(READY_PAUSE);
            }
            outcome => return outcome,
        }
    }
}
