//! Runs tasks first in, first out, as a shard does, on a clock that jumps to the next timer.
//!
//! Each task belongs to a machine, and ends or freezes with it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::LocalBoxFuture;
use rustc_hash::FxHashMap;

use super::SimHost;

type Runnable = Arc<Mutex<VecDeque<u64>>>;

thread_local! {
    static CURRENT: RefCell<Option<SimHost>> = const { RefCell::new(None) };
}

/// The machine whose task is running on this thread.
pub(crate) fn current() -> Option<SimHost> {
    CURRENT.try_with(|host| host.borrow().clone()).ok()?
}

struct TaskWaker(u64, Runnable);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().push_back(self.0);
    }
}

struct Task {
    future: LocalBoxFuture<'static, ()>,
    waker: Waker,
    host: SimHost,
}

#[derive(Default)]
pub(super) struct Scheduler {
    pub(super) now_us: Cell<u64>,
    ids: Cell<u64>,
    tasks: RefCell<FxHashMap<u64, Task>>,
    runnable: Runnable,
    timers: RefCell<BTreeMap<(u64, u64), Waker>>,
}

/// A place among the timers, given up on drop.
struct Timer(Rc<Scheduler>, (u64, u64));

impl Drop for Timer {
    fn drop(&mut self) {
        let waker = self.0.timers.borrow_mut().remove(&self.1);
        drop(waker);
    }
}

impl Scheduler {
    pub(super) fn next_id(&self) -> u64 {
        self.ids.replace(self.ids.get() + 1)
    }

    pub(super) fn spawn(&self, host: SimHost, future: LocalBoxFuture<'static, ()>) {
        let id = self.next_id();
        let waker = Waker::from(Arc::new(TaskWaker(id, self.runnable.clone())));
        waker.wake_by_ref();
        let task = Task {
            future,
            waker,
            host,
        };
        self.tasks.borrow_mut().insert(id, task);
    }

    fn wake_at(&self, key: (u64, u64), waker: &Waker) {
        self.timers.borrow_mut().insert(key, waker.clone());
    }

    pub(super) fn sleep(self: &Rc<Self>, micros: u64) -> impl Future<Output = ()> + use<> {
        let due = self.now_us.get().saturating_add(micros);
        let timer = Timer(self.clone(), (due, self.next_id()));
        poll_fn(move |cx| {
            let Timer(scheduler, key) = &timer;
            if scheduler.now_us.get() >= due {
                return Poll::Ready(());
            }
            scheduler.wake_at(*key, cx.waker());
            Poll::Pending
        })
    }

    /// Polls one task, or fires the next timer.
    pub(super) fn step(&self) {
        let next = self.runnable.lock().unwrap().pop_front();
        let Some(id) = next else {
            let next = self.timers.borrow_mut().pop_first();
            let ((due, _), waker) = next.expect("every task waits for ever");
            self.now_us.update(|now| now.max(due));
            return waker.wake();
        };
        let Some(mut task) = self.tasks.borrow_mut().remove(&id) else {
            return;
        };
        let thaws_at = task.host.frozen_until_us();
        CURRENT.set(Some(task.host.clone()));
        let is_over = if thaws_at > self.now_us.get() {
            self.wake_at((thaws_at, id), &task.waker);
            false
        } else {
            let cx = &mut Context::from_waker(&task.waker);
            task.future.as_mut().poll(cx).is_ready()
        };
        if !is_over {
            self.tasks.borrow_mut().insert(id, task);
        }
    }

    pub(super) fn drop_tasks_of(&self, host: &SimHost) {
        let caller = CURRENT.replace(Some(host.clone()));
        loop {
            let mut tasks = self.tasks.borrow_mut();
            let ended: Vec<_> = tasks.extract_if(|_, task| task.host.is(host)).collect();
            drop(tasks);
            if ended.is_empty() {
                break;
            }
        }
        CURRENT.set(caller);
    }

    pub(super) fn leave() {
        CURRENT.set(None);
    }
}
