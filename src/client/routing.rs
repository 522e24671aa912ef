//! Gets a request to the node that it is for, and tries again for a bounded time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{Connection, Dialer, Error, Result};
use crate::admin;
use crate::config::HostPort;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Request};

const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(250);
/// A broker's own answer to a timeout says more than our giving up.
pub(super) const REPLY_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Options {
    /// Not empty.
    pub(crate) bootstrap: Vec<HostPort>,
    pub(crate) dialer: Dialer,
    /// How long a failure is retried.
    pub(crate) timeout: Duration,
    /// Once this is set, nothing is retried.
    pub(crate) stop: Arc<AtomicBool>,
}

/// What a coordinator is looked up by. The discriminant is the protocol's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Group = 0,
    Transaction = 1,
}

/// The time left for a run of failures, counted from the first.
pub(super) struct Patience {
    limit: Duration,
    since: Option<Instant>,
    pause: Duration,
}

impl Patience {
    pub(super) fn new(limit: Duration) -> Self {
        Self {
            limit,
            since: None,
            pause: PAUSE_MIN,
        }
    }
}

/// Later versions of these ask about many keys at once, or name topics by id.
pub(super) fn version_max<R: Request>() -> i16 {
    match R::KEY {
        FindCoordinatorRequest::KEY => 3,
        OffsetFetchRequest::KEY => 7,
        FetchRequest::KEY | ProduceRequest::KEY => 12,
        _ => i16::MAX,
    }
}

pub(super) fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

pub(super) fn address(host: &str, port: i32) -> String {
    let (host, port) = (host.to_owned(), port as u16);
    HostPort { host, port }.to_string()
}

pub(crate) struct Client {
    options: Options,
    /// The last to answer, then the other bootstrap addresses and nodes heard of.
    addresses: VecDeque<String>,
    nodes: BTreeMap<i32, String>,
    coordinators: BTreeMap<(Key, String), i32>,
    connections: BTreeMap<String, Connection>,
    /// Until then a failure is most likely a wrong address, and is reported at once.
    has_connected: bool,
}

impl Client {
    pub(crate) fn new(options: Options) -> Self {
        Self {
            addresses: options.bootstrap.iter().map(HostPort::to_string).collect(),
            options,
            nodes: BTreeMap::new(),
            coordinators: BTreeMap::new(),
            connections: BTreeMap::new(),
            has_connected: false,
        }
    }

    /// For another thread: it knows the same nodes, and has its own connections.
    pub(super) fn fork(&self) -> Self {
        Self {
            addresses: self.addresses.clone(),
            has_connected: self.has_connected,
            ..Self::new(self.options.clone())
        }
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.options.stop.load(Ordering::Relaxed)
    }

    /// How long one answer may take, so that there is time left to ask another node.
    pub(super) fn attempt(&self) -> Duration {
        self.options.timeout / 3 + REPLY_GRACE
    }

    pub(super) fn patience(&self) -> Patience {
        Patience::new(self.options.timeout)
    }

    /// Pauses before another try, or returns the error if there is to be none.
    pub(super) fn back_off(&mut self, patience: &mut Patience, error: Error) -> Result<()> {
        if !error.is_transient() || !self.has_connected || self.is_stopping() {
            return Err(error);
        }
        if patience.since.get_or_insert_with(Instant::now).elapsed() >= patience.limit {
            let (last, after) = (Box::new(error), patience.limit);
            return Err(Error::GaveUp { last, after });
        }
        std::thread::sleep(patience.pause);
        patience.pause = (patience.pause * 2).min(PAUSE_MAX);
        // The node that was asked may be the one that is behind.
        self.addresses.rotate_left(1);
        self.coordinators.clear();
        Ok(())
    }

    pub(super) fn retrying<T>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut patience = self.patience();
        loop {
            match work(self) {
                Err(error) => self.back_off(&mut patience, error)?,
                done => return done,
            }
        }
    }

    fn call<R: Request>(&mut self, at: &str, request: &R, wait: Duration) -> Result<R::Response> {
        let mut connection = match self.connections.remove(at) {
            Some(connection) => connection,
            None => self.options.dialer.connect(at)?,
        };
        self.has_connected = true;
        let reply = connection.call(request, version_max::<R>(), wait)?;
        self.connections.insert(at.to_owned(), connection);
        Ok(reply)
    }

    /// Asks the first node that answers.
    pub(super) fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let ask = |it: &mut Self| it.call(&it.addresses[0].clone(), request, it.attempt());
        let mut reply = ask(self);
        for _ in 1..self.addresses.len() {
            if reply.as_ref().is_err_and(Error::is_unreachable) {
                self.addresses.rotate_left(1);
                reply = ask(self);
            }
        }
        reply
    }

    /// Says where an address came from, since the user never typed it.
    fn at_node<T>(
        &mut self,
        node: i32,
        work: impl FnOnce(&mut Self, &str) -> Result<T>,
    ) -> Result<T> {
        let Some(address) = self.nodes.get(&node).cloned() else {
            let what = format!("find node {node}");
            return Err(Error::refused(ErrorCode::BROKER_NOT_AVAILABLE, None, what));
        };
        work(self, &address).map_err(|error| match error {
            Error::Unreachable { address, cause } => Error::Unreachable {
                address: format!("node {node}, which advertises {address}"),
                cause,
            },
            other => other,
        })
    }

    /// A connection for the caller alone.
    pub(super) fn dial(&mut self, node: i32) -> Result<Connection> {
        self.at_node(node, |it, address| it.options.dialer.connect(address))
    }

    pub(super) fn call_node<R: Request>(&mut self, node: i32, request: &R) -> Result<R::Response> {
        self.call_node_within(node, request, self.attempt())
    }

    pub(super) fn call_node_within<R: Request>(
        &mut self,
        node: i32,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response> {
        self.at_node(node, |it, address| it.call(address, request, wait))
    }

    /// What a change may take on the broker.
    pub(super) fn timeout_ms(&self) -> i32 {
        millis(self.options.timeout)
    }

    pub(super) fn call_controller<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let controller = self.metadata(Some(&[]), false)?.controller_id;
        self.call_node_within(controller, request, self.options.timeout + REPLY_GRACE)
    }

    pub(super) fn coordinator(&mut self, kind: Key, key: &str) -> Result<i32> {
        if let Some(&node) = self.coordinators.get(&(kind, key.to_owned())) {
            return Ok(node);
        }
        let found = self.call_any(&FindCoordinatorRequest {
            key: key.to_owned(),
            key_type: kind as i8,
            ..Default::default()
        })?;
        Error::check(found.error_code, found.error_message, || {
            format!("find the coordinator of {key:?}")
        })?;
        self.learn(found.node_id, address(&found.host, found.port));
        (self.coordinators).insert((kind, key.to_owned()), found.node_id);
        Ok(found.node_id)
    }

    pub(super) fn call_coordinator<R: Request>(
        &mut self,
        kind: Key,
        key: &str,
        request: &R,
    ) -> Result<R::Response> {
        let node = self.coordinator(kind, key)?;
        self.call_node(node, request)
    }

    fn learn(&mut self, node: i32, address: String) {
        if !self.addresses.contains(&address) {
            self.addresses.push_back(address.clone());
        }
        self.nodes.insert(node, address);
    }

    /// Of all topics for `None`.
    pub(super) fn metadata(
        &mut self,
        topics: Option<&[&str]>,
        may_create: bool,
    ) -> Result<MetadataResponse> {
        let reply = self.call_any(&admin::metadata(topics, may_create))?;
        for broker in &reply.brokers {
            self.learn(broker.node_id, address(&broker.host, broker.port));
        }
        Ok(reply)
    }

    /// Joins what each live node answers.
    pub(super) fn ask_all<T>(
        &mut self,
        ask: impl Fn(&mut Self, i32) -> Result<Vec<T>>,
    ) -> Result<Vec<(i32, T)>> {
        self.retrying(|it| {
            let mut all = Vec::new();
            for broker in it.metadata(Some(&[]), false)?.brokers {
                let answers = ask(it, broker.node_id)?.into_iter();
                all.extend(answers.map(|answer| (broker.node_id, answer)));
            }
            Ok(all)
        })
    }
}
