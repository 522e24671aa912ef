//! Helper threads for the system calls that the driver does not make.
//!
//! Threads start on demand and inherit the shard's core. A pool never holds more jobs than threads:
//! further callers wait on the shard.

use std::cell::{Cell, OnceCell};
use std::io;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use crossbeam_queue::SegQueue;
use futures_channel::oneshot;

use crate::io::{Budget, Notifier, spawn};

type Job = Box<dyn FnOnce() + Send>;

pub(in crate::io) struct ThreadPool {
    permits: Rc<Budget>,
    threads: Cell<usize>,
    jobs: mpsc::Sender<Job>,
    queue: Arc<Mutex<mpsc::Receiver<Job>>>,
    finished: Arc<SegQueue<Job>>,
    notifier: Arc<Notifier>,
}

/// Runs work that would hold up the shard for milliseconds, one piece at a time.
pub(crate) async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    thread_local!(static POOL: OnceCell<Rc<ThreadPool>> = const { OnceCell::new() });
    let pool = POOL.with(|pool| match pool.get() {
        Some(pool) => Ok(pool.clone()),
        None => ThreadPool::new(1).map(|new| pool.get_or_init(|| new).clone()),
    })?;
    pool.run(|| Ok(work())).await
}

impl ThreadPool {
    pub(in crate::io) fn new(threads_max: usize) -> io::Result<Rc<Self>> {
        let (jobs, queue) = mpsc::channel();
        let (finished, notifier) = (Arc::<SegQueue<Job>>::default(), Notifier::new()?);
        let (outcomes, served) = (finished.clone(), notifier.clone());
        let deliver = move || std::iter::from_fn(|| outcomes.pop()).for_each(|job| job());
        spawn(async move { served.serve(deliver).await });
        Ok(Rc::new(Self {
            permits: Budget::new(threads_max),
            threads: Cell::new(0),
            jobs,
            queue: Arc::new(Mutex::new(queue)),
            finished,
            notifier,
        }))
    }

    pub(in crate::io) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let _permit = self.permits.take(1).await;
        if self.threads.get() < self.permits.used()
            && let Err(error) = self.add_thread()
            && self.threads.get() == 0
        {
            return Err(error);
        }
        let (reply, outcome) = oneshot::channel();
        let (finished, notifier) = (self.finished.clone(), self.notifier.clone());
        // The shard delivers the outcome, because wakers belong to its thread.
        let _ = self.jobs.send(Box::new(move || {
            let outcome = job();
            finished.push(Box::new(move || drop(reply.send(outcome))));
            notifier.notify();
        }));
        outcome.await.map_err(io::Error::other)?
    }

    fn add_thread(&self) -> io::Result<()> {
        let queue = self.queue.clone();
        let next_job = move || {
            queue
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .recv()
                .ok()
        };
        let thread = std::thread::Builder::new()
            .name("helper".into())
            .stack_size(256 << 10);
        thread.spawn(move || std::iter::from_fn(next_job).for_each(|job| job()))?;
        self.threads.set(self.threads.get() + 1);
        Ok(())
    }
}
