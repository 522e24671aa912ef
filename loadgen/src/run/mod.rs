//! One run: make the topics, drive the load, check it, and clean up.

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
mod share;
mod subscription;
mod threads;
mod topics;
mod transaction_link;
mod transactor;
mod verifier;

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::batches::Batches;
use self::clock::{Clock, MILLISECOND, Nanos, SECOND, nanos};
use self::engine::Engine;
use self::keys::KeyTable;
use self::links::Links;
use self::producer::{Pace, Producer};
use self::run_state::RunState;
use self::schedule::Schedule;
use self::share::ShareGroups;
use self::subscription::Subscription;
use self::threads::Threads;
use self::topics::{Topics, retry_until_ready};
use self::transactor::Transactor;
use self::verifier::Verifier;
use crate::broker::Monitor;
use crate::client::Cluster;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::report::{Findings, Latencies, Measurement, Pause, Report, Transactions};
use crate::workload::{Rate, Target, Workload};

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
    if target.reread && (workload.readings() == 0 || workload.share_groups) {
        return Err(Error::Settings(
            "--reread needs consumers that are not in share groups".to_owned(),
        ));
    }
    reserve_descriptors(workload)?;
    let run_id = fastrand::u32(..);

    let mut batches = Batches::new(workload, run_id)?;
    let monitor = Monitor::start(target)?;
    let topic = (target.topic.clone()).unwrap_or_else(|| format!("loadgen-{run_id:08x}"));
    let mut topics = Topics::default();
    let for_shards = workload
        .partitions_per_shard
        .map(|it| it * monitor.shards as i32);
    let partitions = workload.partitions.max(for_shards.filter(|it| *it > 0));
    let ends = topics.prepare(
        (target, &topic),
        &Workload {
            partitions,
            ..workload.clone()
        },
        interrupt,
    )?;
    let partitions = ends[0].len();
    let workload = &Workload {
        partitions: Some(partitions as i32),
        idempotence: workload.idempotence || workload.is_transactional(),
        ..workload.clone()
    };
    batches.keys = KeyTable::new(workload, partitions).map(Arc::new);
    let verifier = Arc::new(Mutex::new(Verifier::new(workload, partitions)?));
    if workload.is_transactional() {
        topics.clusters[0].check_transaction_version()?;
    }
    // A broker may deny access to its configs, and the run does not need them.
    let broker_settings = topics.clusters[0].broker_settings().unwrap_or_default();

    let (threads, clock) = (&Threads::new(workload.threads.into()), Clock::start());
    let engine = |thread| {
        let run_state = RunState::new(workload, batches.clone(), (clock, verifier.clone()));
        let mut links = Links::default();
        links.producers = producers(
            thread,
            (workload, run_id),
            &mut topics.clusters[0],
            &run_state,
            interrupt,
        )?;
        if !workload.share_groups {
            links.subscriptions = subscriptions(thread, (workload, run_id), &ends);
        }
        let (clusters, limits) = (topics.clusters.clone(), (target.timeout, interrupt));
        Engine::new(
            clusters,
            workload,
            (thread, threads),
            (links, run_state),
            limits,
        )
    };
    let mut engines = (0..threads.count).map(engine).collect::<Result<Vec<_>>>()?;
    let share_groups = workload
        .share_groups
        .then(|| {
            ShareGroups::create(
                workload,
                (topics.clusters.clone(), &ends),
                (run_id, target.timeout),
                RunState::new(workload, batches.clone(), (clock, verifier.clone())),
            )
        })
        .transpose()?;
    let mut drive = || {
        threads.run(&mut engines, |it| fill(it, workload))?;
        run_before_load(target)?;
        let origin = clock.now();
        share_groups.iter().for_each(|it| it.schedule(origin));
        let cores = threads.run(&mut engines, |it| load(it, workload, origin, &monitor))?;
        let findings = match &share_groups {
            Some(groups) => groups.check_records(interrupt, engines[0].run_state.measured.end)?,
            None => check(threads, &mut engines, target)?,
        };
        Ok((cores, findings))
    };
    let outcome = match &share_groups {
        Some(groups) => groups.beside(interrupt, drive),
        None => drive(),
    };
    engines.iter_mut().for_each(Engine::remove_groups);
    let (cores, findings) = outcome?;

    let last_failure = engines.iter().find_map(|it| it.last_failure.clone());
    let (share_state, share_counts) = share_groups.map(ShareGroups::finish).unzip();
    let mut states = Vec::from_iter(
        engines
            .into_iter()
            .map(|it| it.run_state)
            .chain(share_state),
    );
    let elapsed = states[0].since_warmup(clock.now());
    let mut sum = |of: fn(&mut RunState) -> &mut Latencies| {
        let parts =
            (states.iter_mut()).map(|it| std::mem::replace(of(it), Latencies::new(Duration::ZERO)));
        Latencies::sum(parts, workload.duration, elapsed)
    };
    let (produce, end_to_end, commit) = (
        sum(|it| &mut it.produce),
        sum(|it| &mut it.end_to_end),
        sum(|it| &mut it.commit),
    );
    let mut run_state = states.swap_remove(0);
    states.iter().for_each(|it| run_state.absorb(it));
    let milliseconds = |time| (time / 1000) as f64 / (MILLISECOND / 1000) as f64;
    let pause = |it: &std::ops::Range<_>| Pause {
        began_unix_ms: run_state.clock.unix_ms(it.start),
        ms: milliseconds(it.end - it.start),
    };
    Ok(Report::new(Measurement {
        label: target.label.clone(),
        share_counts,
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
        cpu_cores: cores.iter().sum(),
        busiest_thread_cores: cores.iter().copied().fold(0.0, f64::max),
        timeline: run_state.timeline,
        last_failure,
        broker: monitor.finish(),
        broker_settings,
        produce,
        end_to_end,
        transactions: workload.is_transactional().then_some(Transactions {
            counts: run_state.transactions,
            committed_while_measured: run_state.committed_while_measured,
            last_fence: run_state.last_fence,
            commit,
        }),
    }))
}

/// Fails before any topic is created, which could take an hour.
fn reserve_descriptors(workload: &Workload) -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    let allowed = setrlimit(Resource::Nofile, raised).map_or(limit.current, |()| limit.maximum);
    let needed =
        u64::from(workload.topics) * u64::from(workload.producers + workload.readings() as u32);
    match allowed {
        Some(allowed) if allowed < needed => Err(Error::Settings(format!(
            "the producers and consumers need at least {needed} connections, but ulimit -n is {allowed}"
        ))),
        _ => Ok(()),
    }
}

/// The threads take the producers in turn.
fn producers(
    thread: usize,
    (workload, run_id): (&Workload, u32),
    cluster: &mut Cluster,
    run_state: &RunState,
    interrupt: &Interrupt,
) -> Result<Vec<Producer>> {
    let producer = |id| {
        let transactor = Transactor::new(run_id, id, workload);
        let id_and_epoch = (workload.idempotence && transactor.is_none())
            .then(|| retry_until_ready(interrupt, || cluster.new_producer_id()));
        Ok(Producer::new(
            (id, workload),
            id_and_epoch.transpose()?,
            transactor,
            run_state,
        ))
    };
    (thread as u32..workload.all_producers())
        .step_by(workload.threads.into())
        .map(producer)
        .collect()
}

/// The threads take the consumers in turn, but a group stays on one thread. They count from the
/// last thread, which has the fewest producers.
fn subscriptions(
    thread: usize,
    (workload, run_id): (&Workload, u32),
    ends: &[Vec<i64>],
) -> Vec<Subscription> {
    let (threads, readings) = (usize::from(workload.threads), workload.readings());
    let is_own = |turn: usize| turn % threads == threads - 1 - thread;
    let subscription = |index: usize| {
        let (topic, number) = (index / readings, index % readings);
        let group =
            (workload.consumer_groups).then(|| format!("loadgen-{run_id:08x}-{topic}-{number}"));
        let runs = |consumer| is_own(index * workload.consumers as usize + consumer);
        let subscription = Subscription::new((topic, number), &ends[topic], group, workload, runs);
        let is_here = match workload.consumer_groups {
            true => is_own(index),
            false => subscription.own_positions().next().is_some(),
        };
        is_here.then_some(subscription)
    };
    (0..ends.len() * readings)
        .filter_map(subscription)
        .collect()
}

fn fill(engine: &mut Engine, workload: &Workload) -> Result<()> {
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
    engine.drive(Stage::Filling)
}

fn run_before_load(target: &Target) -> Result<()> {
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

/// Returns how much of a core the thread used while it measured.
fn load(engine: &mut Engine, workload: &Workload, origin: Nanos, monitor: &Monitor) -> Result<f64> {
    engine.run_state.schedule(workload, origin);
    for producer in &mut engine.links.producers {
        producer.set_pace(match workload.rate {
            Rate::Max => Pace::Max,
            Rate::PerSecond(records_per_s) => Pace::Fixed {
                schedule: Schedule {
                    origin,
                    records_per_s,
                    producers: workload.all_producers().into(),
                    producer: producer.id.into(),
                },
                linger: nanos(workload.linger),
            },
        });
    }
    let mut reach_end_of = |stage| {
        engine.run_state.pauses.forget();
        engine.drive(stage)?;
        if engine.is_first {
            monitor.mark();
        }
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

fn check(threads: &Threads, engines: &mut [Engine], target: &Target) -> Result<Findings> {
    threads.run(engines, |it| it.drive(Stage::Checking))?;
    if !target.reread {
        return Ok(engines[0].run_state.verifier().findings());
    }
    let first = engines[0].run_state.verifier().reset_reads();
    threads.run(engines, |engine| {
        let now = engine.run_state.clock.now();
        (engine.links.subscriptions.iter_mut()).for_each(|it| it.rewind(now));
        engine.run_state.is_rereading = true;
        engine.drive(Stage::Checking)
    })?;
    Ok(first.worst(engines[0].run_state.verifier().findings()))
}
