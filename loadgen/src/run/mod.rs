//! One run: make the topics, drive the load from one thread, check it, and clean up.

mod aborts;
mod batches;
mod clock;
mod engine;
mod fetch_link;
mod group_link;
mod keys;
mod links;
mod pauses;
mod produce_link;
mod producer;
mod progress;
mod ranges;
mod router;
mod run_state;
mod schedule;
mod subscription;
mod topics;
mod transaction_link;
mod transactor;
mod verifier;

use std::process::Command;
use std::time::Duration;

use self::batches::Batches;
use self::clock::{MILLISECOND, SECOND, nanos};
use self::engine::Engine;
use self::keys::KeyTable;
use self::links::Links;
use self::producer::{Pace, Producer};
use self::run_state::RunState;
use self::schedule::Schedule;
use self::subscription::Subscription;
use self::topics::{Topics, retry_until_ready};
use self::transactor::Transactor;
use crate::broker::Monitor;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::report::{Findings, Measurement, Pause, Report, Transactions};
use crate::workload::{Rate, Read, Target, Workload};

/// In order.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Joining,
    Filling,
    WarmingUp,
    Measuring,
    /// Waiting for the last replies.
    Finishing,
    /// Reading what is left.
    Checking,
}

pub fn run(target: &Target, workload: &Workload, interrupt: &Interrupt) -> Result<Report> {
    workload.check()?;
    if target.reread && workload.readings() == 0 {
        return Err(Error::Settings("--reread needs consumers".to_owned()));
    }
    let run_id = fastrand::u32(..);
    let mut batches = Batches::new(workload, run_id)?;
    let monitor = Monitor::start(target)?;
    let topic = (target.topic.clone()).unwrap_or_else(|| format!("loadgen-{run_id:08x}"));
    let mut topics = Topics::default();
    let ends = topics.prepare((target, &topic), workload, interrupt)?;
    let partitions = ends[0].len();
    let workload = &Workload {
        partitions: Some(partitions as i32),
        idempotence: workload.idempotence || workload.is_transactional(),
        ..workload.clone()
    };
    batches.keys = KeyTable::new(workload, partitions);
    let run_state = RunState::new(workload, batches, partitions)?;

    let mut links = Links::default();
    let first = &mut topics.clusters[0];
    if workload.is_transactional() {
        first.check_transaction_version()?;
    }
    for id in 0..workload.all_producers() {
        let transactor = Transactor::new(run_id, id, workload);
        let id_and_epoch = (workload.idempotence && transactor.is_none())
            .then(|| retry_until_ready(interrupt, || first.new_producer_id()));
        let first_partition = (id / workload.producers) as usize * partitions;
        links.producers.push(Producer::new(
            (id, first_partition),
            id_and_epoch.transpose()?,
            transactor,
            &run_state,
        ));
    }
    for (topic, ends) in ends.iter().enumerate() {
        links
            .subscriptions
            .extend((0..workload.readings()).map(|number| {
                let group = (workload.consumer_groups)
                    .then(|| format!("loadgen-{run_id:08x}-{topic}-{number}"));
                Subscription::new((topic, number), ends, group, workload)
            }));
    }
    // A broker may deny access to its configs, and the run does not need them.
    let broker_settings = first.broker_settings().unwrap_or_default();

    let limits = (target.timeout, interrupt);
    let mut engine = Engine::new(&mut topics.clusters, workload, (links, run_state), limits)?;
    let outcome = prepare(&mut engine, workload, target).and_then(|()| {
        Ok((
            load(&mut engine, workload, &monitor)?,
            check(&mut engine, target)?,
        ))
    });
    engine.remove_groups();
    let (cpu_cores, findings) = outcome?;

    let Engine {
        run_state,
        last_failure,
        ..
    } = engine;
    let elapsed = run_state.since_warmup(run_state.clock.now());
    let milliseconds = |time| (time / 1000) as f64 / (MILLISECOND / 1000) as f64;
    let pause = |it: &std::ops::Range<_>| Pause {
        began_unix_ms: run_state.clock.unix_ms(it.start),
        ms: milliseconds(it.end - it.start),
    };
    Ok(Report::new(Measurement {
        label: target.label.clone(),
        topic,
        workload: Workload {
            // A signal may have cut it short.
            duration: Duration::from_nanos(run_state.measured.end - run_state.measured.start),
            ..workload.clone()
        },
        longest_pause_ms: milliseconds(run_state.pauses.longest),
        pauses: run_state.pauses.listed.iter().map(pause).collect(),
        started: run_state.clock.start_wall + Duration::from_nanos(run_state.measured.start),
        findings: (workload.readings() > 0).then_some(findings),
        backlog_records_per_s: run_state.backlog_records_per_s(),
        counts: run_state.counts,
        acked_while_measured: run_state.acked_while_measured,
        cpu_cores,
        last_failure,
        broker: monitor.finish(),
        broker_settings,
        produce: run_state.produce.finish(elapsed),
        end_to_end: run_state.end_to_end.finish(elapsed),
        transactions: workload.is_transactional().then(|| Transactions {
            counts: run_state.transactions,
            committed_while_measured: run_state.committed_while_measured,
            last_fence: run_state.last_fence,
            commit: run_state.commit.finish(elapsed),
        }),
    }))
}

fn prepare(engine: &mut Engine, workload: &Workload, target: &Target) -> Result<()> {
    engine.drive(Stage::Joining)?;
    // A new cluster makes its coordinators when they are first asked for.
    engine.last_failure = None;
    let records = workload.backlog / workload.record_size as u64;
    let quota = Pace::Quota(records.div_ceil(workload.all_producers().into()));
    engine
        .links
        .producers
        .iter_mut()
        .for_each(|it| it.set_pace(quota));
    engine.drive(Stage::Filling)?;
    let Some(command) = &target.before_load else {
        return Ok(());
    };
    match Command::new("sh").arg("-c").arg(command).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Error::Settings(format!(
            "--before-load ended with {status}"
        ))),
        Err(error) => Err(Error::Settings(format!(
            "cannot run --before-load: {error}"
        ))),
    }
}

/// Returns how much of a core loadgen used while it measured.
fn load(engine: &mut Engine, workload: &Workload, monitor: &Monitor) -> Result<f64> {
    let (origin, run_state) = (engine.run_state.clock.now(), &mut engine.run_state);
    let start = origin + nanos(workload.warmup);
    run_state.load_start = origin;
    run_state.measured = start..start + nanos(workload.duration);
    run_state.reading_start = match workload.read {
        Read::After => run_state.measured.end + SECOND / 10,
        Read::During if workload.backlog > 0 => start,
        Read::During => origin,
    };
    for (id, producer) in (0..).zip(&mut engine.links.producers) {
        producer.set_pace(match workload.rate {
            Rate::Max => Pace::Max,
            Rate::PerSecond(records_per_s) => Pace::Fixed {
                schedule: Schedule {
                    origin,
                    records_per_s,
                    producers: workload.all_producers().into(),
                    producer: id,
                },
                linger: nanos(workload.linger),
            },
        });
    }
    let mut reach_end_of = |stage| {
        engine.run_state.pauses.forget();
        engine.drive(stage)?;
        monitor.mark();
        Result::Ok((engine.run_state.clock.now(), clock::cpu_time()))
    };
    let (from, cpu_from) = reach_end_of(Stage::WarmingUp)?;
    let (to, cpu_to) = reach_end_of(Stage::Measuring)?;
    let run_state = &mut engine.run_state;
    run_state.reading_start = run_state
        .reading_start
        .min(run_state.measured.end + SECOND / 10);
    engine.drive(Stage::Finishing)?;
    let now = engine.run_state.clock.now();
    for producer in &engine.links.producers {
        producer.give_up(now, &mut engine.run_state);
    }
    Ok(nanos(cpu_to - cpu_from) as f64 / (to - from).max(1) as f64)
}

fn check(engine: &mut Engine, target: &Target) -> Result<Findings> {
    engine.drive(Stage::Checking)?;
    if !target.reread {
        return Ok(engine.run_state.verifier.findings());
    }
    let (first, now) = (
        engine.run_state.verifier.reset_reads(),
        engine.run_state.clock.now(),
    );
    (engine.links.subscriptions.iter_mut()).for_each(|it| it.rewind(now));
    engine.run_state.is_rereading = true;
    engine.drive(Stage::Checking)?;
    Ok(first.worst(engine.run_state.verifier.findings()))
}
