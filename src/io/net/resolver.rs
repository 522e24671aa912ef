//! Looks up other nodes' names. A stopped node's name can take seconds to fail, and is asked for
//! again and again, so each name has one lookup at a time, which outlives its callers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use super::socket::resolve;
use crate::io::runtime::blocking::ThreadPool;
use crate::io::{Event, spawn, timeout};

const THREADS_MAX: usize = 16;
/// How long a caller waits for a fresh answer when there is an earlier one.
const REFRESH_WAIT_MAX: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Name {
    last: Option<Result<IpAddr, String>>,
    is_pending: bool,
}

pub(in crate::io) struct Resolver {
    pool: Rc<ThreadPool>,
    /// The names of seeds and members, past and present.
    names: RefCell<BTreeMap<String, Name>>,
    answered: Event,
}

impl Resolver {
    pub(in crate::io) fn new() -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self {
            pool: ThreadPool::new(THREADS_MAX)?,
            names: RefCell::default(),
            answered: Event::default(),
        }))
    }

    fn with_name<T>(&self, host: &str, work: impl FnOnce(&mut Name) -> T) -> T {
        work(self.names.borrow_mut().entry(host.to_owned()).or_default())
    }

    pub(in crate::io) async fn find(
        self: &Rc<Self>,
        host: &str,
        port: u16,
    ) -> io::Result<SocketAddr> {
        if let Ok(ip) = host.parse() {
            return Ok(SocketAddr::new(ip, port));
        }
        if !self.with_name(host, |name| std::mem::replace(&mut name.is_pending, true)) {
            spawn(self.clone().look_up(host.to_owned()));
        }
        let answered = || {
            self.answered
                .until(|| self.with_name(host, |it| !it.is_pending))
        };
        timeout(REFRESH_WAIT_MAX, answered()).await;
        if !self.with_name(host, |name| matches!(name.last, Some(Ok(_)))) {
            answered().await;
        }
        let last = self.with_name(host, |name| name.last.clone());
        let ip = last
            .unwrap_or(Err(String::new()))
            .map_err(io::Error::other)?;
        Ok(SocketAddr::new(ip, port))
    }

    async fn look_up(self: Rc<Self>, host: String) {
        let asked = host.clone();
        let found = self.pool.run(move || resolve(&asked, 0)).await;
        self.with_name(&host, |name| {
            // While names cannot be looked up, the last address is better than none.
            if found.is_ok() || !matches!(name.last, Some(Ok(_))) {
                name.last = Some(found.map(|it| it.ip()).map_err(|it| it.to_string()));
            }
            name.is_pending = false;
        });
        self.answered.notify();
    }
}
