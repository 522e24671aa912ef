//! Evens out the shards' work by moving hot partitions to lighter shards.

mod moves;
mod plan;

use std::rc::Rc;
use std::time::Duration;

use self::plan::{MOVES_MAX, plan};
use super::BrokerServer;
use crate::io::{sleep, spawn};
use crate::shard::balance::{MEMORY_ROUNDS, measure_periodically};

/// A burst that is over sooner moves nothing.
const UNEVEN_ROUNDS_MIN: u32 = 3;
/// A move that fails may have made clients wait for nothing.
const ROUNDS_AFTER_FAILURE: u32 = 5;
/// In bytes a second, with their overhead. Below it a shard is too idle to need help.
const WORK_MIN: f64 = (2 << 20) as f64;

impl BrokerServer {
    pub(super) async fn start_balancing(self: &Rc<Self>, interval: Duration) {
        (self.on_shards(async move |shard| spawn(measure_periodically(shard, interval)))).await;
        spawn(self.clone().balance(interval));
    }

    async fn balance(self: Rc<Self>, interval: Duration) {
        let floor = (WORK_MIN * interval.as_secs_f64()) as u64 * MEMORY_ROUNDS;
        let (mut uneven_rounds, mut stuck) = (0, Vec::new());
        loop {
            sleep(interval).await;
            let loads = self.shard.node.shards.iter().map(|it| it.load().clone());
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
}
