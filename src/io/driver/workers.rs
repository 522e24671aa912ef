//! The threads that make a shard's calls on files under the epoll driver.
//!
//! They start on demand and inherit the shard's core. Only the shard hands out work, so they share
//! no lock.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, mpsc};

use crossbeam_queue::SegQueue;
use rustix::event::{EventfdFlags, eventfd};

use super::Call;

/// For each pool, so this is also the most that the disk's queue holds of each kind of call.
const THREADS_MAX: usize = 16;
const STACK_BYTES: usize = 64 << 10;

type Job = (usize, Call);

struct Finished {
    key: usize,
    result: i32,
    pool: usize,
    thread: usize,
}

pub(super) struct Completions {
    queue: SegQueue<Finished>,
    pub(super) eventfd: OwnedFd,
}

#[derive(Default)]
struct Pool {
    threads: Vec<mpsc::SyncSender<Job>>,
    idle: Vec<usize>,
    /// As long as the shard has calls in flight, which its budgets limit.
    waiting: VecDeque<Job>,
}

pub(super) struct Workers {
    pools: [Pool; 3],
    pub(super) completions: Arc<Completions>,
}

/// An acknowledgement must not wait for a thread behind background writes or cold reads.
fn pool_of(call: Call) -> usize {
    match call {
        Call::Write { durable: true, .. } => 0,
        Call::Write { .. } | Call::Sync { .. } | Call::Allocate { .. } => 1,
        Call::Read { .. } => 2,
    }
}

impl Workers {
    pub(super) fn new() -> io::Result<Self> {
        let mut workers = Self {
            pools: Default::default(),
            completions: Arc::new(Completions {
                queue: SegQueue::new(),
                eventfd: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            }),
        };
        // One thread in each pool is enough to go on, if the limit on threads allows no more.
        (0..workers.pools.len()).try_for_each(|pool| workers.add_thread(pool))?;
        Ok(workers)
    }

    fn add_thread(&mut self, pool: usize) -> io::Result<()> {
        let (sender, jobs) = mpsc::sync_channel::<Job>(1);
        let (completions, thread) = (self.completions.clone(), self.pools[pool].threads.len());
        let work = move || {
            for (key, call) in jobs {
                // SAFETY: `driver::run` keeps what the call names until it has finished.
                let result = unsafe { call.make() };
                completions.queue.push(Finished {
                    key,
                    result,
                    pool,
                    thread,
                });
                super::epoll::signal(completions.eventfd.as_raw_fd());
            }
        };
        std::thread::Builder::new()
            .name("disk".into())
            .stack_size(STACK_BYTES)
            .spawn(work)?;
        self.pools[pool].threads.push(sender);
        self.pools[pool].idle.push(thread);
        Ok(())
    }

    pub(super) fn submit(&mut self, key: usize, call: Call) {
        let pool = pool_of(call);
        if self.pools[pool].idle.is_empty() && self.pools[pool].threads.len() < THREADS_MAX {
            let _ = self.add_thread(pool);
        }
        self.pools[pool].waiting.push_back((key, call));
        self.pools[pool].dispatch();
    }

    /// The key and the result of a call that has finished.
    pub(super) fn next_finished(&mut self) -> Option<(usize, i32)> {
        let Finished {
            key,
            result,
            pool,
            thread,
        } = self.completions.queue.pop()?;
        self.pools[pool].idle.push(thread);
        self.pools[pool].dispatch();
        Some((key, result))
    }
}

impl Pool {
    fn dispatch(&mut self) {
        while let Some(&thread) = self.idle.last()
            && let Some(job) = self.waiting.pop_front()
        {
            self.idle.pop();
            self.threads[thread]
                .send(job)
                .expect("a worker lasts as long as its shard");
        }
    }
}
