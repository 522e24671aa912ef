//! Runs tasks first in, first out, as a shard does, on a clock that jumps to the next timer.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::LocalBoxFuture;

type Runnable = Arc<Mutex<VecDeque<u64>>>;

struct TaskWaker(u64, Runnable);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().push_back(self.0);
    }
}

#[derive(Default)]
pub(super) struct Scheduler {
    pub(super) now_us: Cell<u64>,
    ids: Cell<u64>,
    tasks: RefCell<BTreeMap<u64, (LocalBoxFuture<'static, ()>, Waker)>>,
    runnable: Runnable,
    timers: RefCell<BTreeMap<(u64, u64), Waker>>,
}

impl Scheduler {
    pub(super) fn next_id(&self) -> u64 {
        self.ids.replace(self.ids.get() + 1)
    }

    pub(super) fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        let id = self.next_id();
        let waker = Waker::from(Arc::new(TaskWaker(id, self.runnable.clone())));
        waker.wake_by_ref();
        self.tasks.borrow_mut().insert(id, (task, waker));
    }

    pub(super) fn sleep(self: &Rc<Self>, micros: u64) -> impl Future<Output = ()> + use<> {
        let (scheduler, key) = (self.clone(), (self.now_us.get() + micros, self.next_id()));
        poll_fn(move |cx| {
            if scheduler.now_us.get() >= key.0 {
                return Poll::Ready(());
            }
            scheduler
                .timers
                .borrow_mut()
                .insert(key, cx.waker().clone());
            Poll::Pending
        })
    }

    /// Polls one task, or fires the next timer.
    pub(super) fn step(&self) {
        let next = self.runnable.lock().unwrap().pop_front();
        if let Some(id) = next {
            let Some((mut task, waker)) = self.tasks.borrow_mut().remove(&id) else {
                return;
            };
            if task
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
            {
                self.tasks.borrow_mut().insert(id, (task, waker));
            }
        } else {
            let ((due, _), waker) = self
                .timers
                .borrow_mut()
                .pop_first()
                .expect("every task waits for ever");
            self.now_us.update(|now| now.max(due));
            waker.wake();
        }
    }

    pub(super) fn drop_all_tasks(&self) {
        while !self.tasks.borrow().is_empty() {
            drop(self.tasks.take());
        }
        self.timers.borrow_mut().clear();
    }
}
