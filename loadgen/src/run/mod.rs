//! One run: make the topic, drive the load from one thread, check it, and remove the topic.

mod batches;
mod clock;
mod consumer;
mod engine;
mod ledger;
mod links;
mod producer;
mod ranges;
mod schedule;
mod tally;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::client::{Cluster, Routes};
use crate::error::{Error, Result};
use crate::report::Report;
use crate::workload::{Target, Workload};
use batches::Batches;
use engine::Engine;

const PARTITIONS_DEFAULT: i32 = 8;
const READY_TIMEOUT: Duration = Duration::from_secs(60);
const READY_PAUSE: Duration = Duration::from_millis(50);

pub fn run(target: &Target, workload: &Workload) -> Result<Report> {
    let run_id = fastrand::u32(..);
    let batches = Batches::new(workload, run_id)?;
    let interrupt = Interrupt::watch().map_err(Error::EventLoop)?;
    let topic = target
        .topic
        .clone()
        .unwrap_or_else(|| format!("loadgen-{run_id:08x}"));
    let mut cluster = Cluster::new(&target.bootstrap, topic);
    let created = cluster.create_topic(
        workload.partitions.unwrap_or(PARTITIONS_DEFAULT),
        workload.replicas.unwrap_or(1),
        &workload.topic_config,
    )?;
    if !created && (workload.replicas.is_some() || !workload.topic_config.is_empty()) {
        eprintln!(
            "warning: topic {:?} exists, and keeps its replicas and configs",
            cluster.topic()
        );
    }

    let report = await_leaders(&mut cluster, &interrupt).and_then(|(routes, end_offsets)| {
        let found = routes.partition_count as i32;
        if let Some(asked) = workload.partitions.filter(|&asked| asked != found) {
            let topic = &routes.topic;
            return Err(Error::Settings(format!(
                "topic {topic:?} has {found} partitions, not {asked}"
            )));
        }
        let workload = Workload {
            partitions: Some(found),
            ..workload.clone()
        };
        Engine::new(
            &mut cluster,
            workload,
            batches,
            &end_offsets,
            target.timeout,
        )?
        .run(routes, &interrupt)
    });

    if created
        && !target.keep_topic
        && let Err(error) = cluster.delete_topic()
    {
        eprintln!(
            "warning: topic {:?} is left behind: {error}",
            cluster.topic()
        );
    }
    report
}

/// A new topic shows in Metadata, and then on its leaders, some time after it is created.
fn await_leaders(cluster: &mut Cluster, interrupt: &Interrupt) -> Result<(Routes, Vec<i64>)> {
    let started = Instant::now();
    loop {
        interrupt.check()?;
        let attempt = cluster
            .routes()
            .and_then(|mut routes| match routes.missing.take() {
                Some(error) => Err(error),
                None => routes.end_offsets().map(|offsets| (routes, offsets)),
            });
        match attempt {
            Err(Error::Refused { code, .. })
                if code.is_retriable() && started.elapsed() < READY_TIMEOUT =>
            {
                std::thread::sleep(READY_PAUSE);
            }
            outcome => return outcome,
        }
    }
}

/// The first SIGINT or SIGTERM ends the run and lets it remove its topic; a second one kills.
struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    fn watch() -> std::io::Result<Self> {
        let flag = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag))?;
            signal_hook::flag::register(signal, Arc::clone(&flag))?;
        }
        Ok(Self(flag))
    }

    fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) {
            Err(Error::Interrupted)
        } else {
            Ok(())
        }
    }
}
