//! Evens out the shards' work: hot partitions move to lighter shards, and connections follow.

mod connections;
mod plan;

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(super) use connections::{Traffic, Utilization};
pub(super) use plan::Load;

use self::plan::{MOVES_MAX, plan};
use super::Shard;
use crate::io::system::thread_cpu_time;
use crate::io::{now, sleep};

/// How many of a shard's partitions are considered.
const CANDIDATES_MAX: usize = 64;
/// A burst that is over sooner moves nothing.
const UNEVEN_ROUNDS_MIN: u32 = 3;
/// A move that fails may have made clients wait for nothing.
const ROUNDS_AFTER_FAILURE: u32 = 5;
/// In bytes a second, with their overhead. Below it a shard is too idle to need help.
const WORK_MIN: f64 = (2 << 20) as f64;
/// Each round forgets one part in this many of a partition's work.
const MEMORY_ROUNDS: u64 = 4;

fn lock(load: &Mutex<Load>) -> MutexGuard<'_, Load> {
    load.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shard {
    /// Each shard leaves its figures where the others can read them, so an idle node sends nothing.
    pub(super) async fn weigh_periodically(self: Rc<Self>, interval: Duration) {
        let own = &self.node.shards[self.id.index()];
        loop {
            let (began, cpu_time) = (now(), thread_cpu_time());
            sleep(interval).await;
            let busy = (thread_cpu_time().saturating_sub(cpu_time)).div_duration_f64(now() - began);
            (own.utilization).renew((busy * 100.0) as usize, own.connections.load(Relaxed));
            *lock(&own.load) = self.weigh();
        }
    }

    /// Runs on the first shard.
    pub(super) async fn balance(self: Rc<Self>, interval: Duration) {
        let floor = (WORK_MIN * interval.as_secs_f64()) as u64 * MEMORY_ROUNDS;
        let (mut uneven_rounds, mut stuck) = (0, Vec::new());
        loop {
            sleep(interval).await;
            let loads = self.node.shards.iter().map(|it| lock(&it.load).clone());
            let moves = plan(loads.collect(), floor, &stuck);
            uneven_rounds += 1;
            if moves.is_empty() {
                uneven_rounds = 0;
                stuck.clear();
            }
            if uneven_rounds >= UNEVEN_ROUNDS_MIN {
                for (id, to) in moves {
                    if !self.move_partition(id, to).await {
                        stuck.insert(0, id);
                        stuck.truncate(MOVES_MAX);
                        sleep(ROUNDS_AFTER_FAILURE * interval).await;
                        break;
                    }
                }
                uneven_rounds = 0;
            }
        }
    }

    fn weigh(&self) -> Load {
        let (view, mut load) = (self.view(), Load::default());
        for (id, partition) in self.partitions.borrow().iter() {
            let work = partition.work.get();
            if work > 0 {
                partition.work.set(work - work.div_ceil(MEMORY_ROUNDS));
                load.total += work;
                // A coordinator lives beside its partition, and cannot move.
                if view
                    .with_id(id.topic)
                    .is_ok_and(|it| !it.topic.is_internal())
                {
                    load.movable.push((work, *id));
                }
            }
        }
        if load.movable.len() > CANDIDATES_MAX {
            load.movable
                .select_nth_unstable_by(CANDIDATES_MAX, |a, b| b.cmp(a));
            load.movable.truncate(CANDIDATES_MAX);
        }
        load
    }
}
