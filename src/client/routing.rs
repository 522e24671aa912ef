//! Routes each request to its node, and retries for a bounded time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{Connection, Dialer, Error, Result};
use crate::admin;
use crate::config::HostPort;
use crate::wire::messages::*;
use crate::wire::{ErrorCode, Request};

const BACKOFF_MIN: Duration = Duration::from_millis(10);
const BACKOFF_MAX: Duration = Duration::from_millis(250);
/// Extra time for a response, since the broker's own timeout error says more than the client's.
pub(super) const RESPONSE_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Options {
    /// At least one address.
    pub(crate) bootstrap: Vec<HostPort>,
    pub(crate) dialer: Dialer,
    /// How long a failure is retried.
    pub(crate) timeout: Duration,
    /// Once this is set, nothing is retried.
    pub(crate) stop: Arc<AtomicBool>,
}

/// FindCoordinator's key type. The discriminants are the wire values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CoordinatorType {
    Group = 0,
    Transaction = 1,
}

/// The state of a series of retries. The timeout counts from the first failure.
pub(super) struct Backoff {
    timeout: Duration,
    since: Option<Instant>,
    delay: Duration,
}

impl Backoff {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            since: None,
            delay: BACKOFF_MIN,
        }
    }
}

/// The newest version that this client sends. Later ones batch their keys, or name topics by id.
pub(super) fn version_max<R: Request>() -> i16 {
    match R::KEY {
        FindCoordinatorRequest::KEY => 3,
        OffsetFetchRequest::KEY => 7,
        OffsetCommitRequest::KEY => 9,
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
    /// The last address to answer, then the other bootstrap addresses and known nodes.
    addresses: VecDeque<String>,
    nodes: BTreeMap<i32, String>,
    coordinators: BTreeMap<(CoordinatorType, String), i32>,
    connections: BTreeMap<String, Connection>,
    /// Before the first connection, a failure is most likely a wrong address, and is not retried.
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

    /// A client for another thread, with the same addresses and its own connections.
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

    /// The timeout of one request, which leaves time to try another node.
    pub(super) fn request_timeout(&self) -> Duration {
        self.options.timeout / 3 + RESPONSE_GRACE
    }

    pub(super) fn backoff(&self) -> Backoff {
        Backoff::new(self.options.timeout)
    }

    /// Pauses before another try, or returns the error if there is to be none.
    pub(super) fn back_off(&mut self, backoff: &mut Backoff, error: Error) -> Result<()> {
        if !error.is_transient() || !self.has_connected || self.is_stopping() {
            return Err(error);
        }
        if backoff.since.get_or_insert_with(Instant::now).elapsed() >= backoff.timeout {
            let (last, after) = (Box::new(error), backoff.timeout);
            return Err(Error::GaveUp { last, after });
        }
        std::thread::sleep(backoff.delay);
        backoff.delay = (backoff.delay * 2).min(BACKOFF_MAX);
        // The node that was asked may have stale metadata.
        self.addresses.rotate_left(1);
        self.coordinators.clear();
        Ok(())
    }

    pub(super) fn retrying<T>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut backoff = self.backoff();
        loop {
            match work(self) {
                Err(error) => self.back_off(&mut backoff, error)?,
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
        let call = |it: &mut Self| it.call(&it.addresses[0].clone(), request, it.request_timeout());
        let mut reply = call(self);
        for _ in 1..self.addresses.len() {
            if reply.as_ref().is_err_and(Error::is_unreachable) {
                self.addresses.rotate_left(1);
                reply = call(self);
            }
        }
        reply
    }

    /// Runs `work` with a node's address. Errors say that it was advertised, since the user never
    /// typed it.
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

    /// Opens a connection that is not pooled.
    pub(super) fn dial(&mut self, node: i32) -> Result<Connection> {
        self.at_node(node, |it, address| it.options.dialer.connect(address))
    }

    pub(super) fn call_node<R: Request>(&mut self, node: i32, request: &R) -> Result<R::Response> {
        self.call_node_within(node, request, self.request_timeout())
    }

    pub(super) fn call_node_within<R: Request>(
        &mut self,
        node: i32,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response> {
        self.at_node(node, |it, address| it.call(address, request, wait))
    }

    /// The timeout that admin requests pass to the broker.
    pub(super) fn timeout_ms(&self) -> i32 {
        millis(self.options.timeout)
    }

    pub(super) fn call_controller<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let controller = self.metadata(Some(&[]), false)?.controller_id;
        self.call_node_within(controller, request, self.options.timeout + RESPONSE_GRACE)
    }

    pub(super) fn coordinator(&mut self, kind: CoordinatorType, key: &str) -> Result<i32> {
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
        self.add_node(found.node_id, address(&found.host, found.port));
        (self.coordinators).insert((kind, key.to_owned()), found.node_id);
        Ok(found.node_id)
    }

    pub(super) fn call_coordinator<R: Request>(
        &mut self,
        kind: CoordinatorType,
        key: &str,
        request: &R,
    ) -> Result<R::Response> {
        let node = self.coordinator(kind, key)?;
        self.call_node(node, request)
    }

    fn add_node(&mut self, node: i32, address: String) {
        if !self.addresses.contains(&address) {
            self.addresses.push_back(address.clone());
        }
        self.nodes.insert(node, address);
    }

    /// `None` asks for every topic.
    pub(super) fn metadata(
        &mut self,
        topics: Option<&[&str]>,
        may_create: bool,
    ) -> Result<MetadataResponse> {
        let reply = self.call_any(&admin::metadata(topics, may_create))?;
        for broker in &reply.brokers {
            self.add_node(broker.node_id, address(&broker.host, broker.port));
        }
        Ok(reply)
    }

    /// Calls every live node, and concatenates the results.
    pub(super) fn call_all_nodes<T>(
        &mut self,
        call: impl Fn(&mut Self, i32) -> Result<Vec<T>>,
    ) -> Result<Vec<(i32, T)>> {
        self.retrying(|it| {
            let mut all = Vec::new();
            for broker in it.metadata(Some(&[]), false)?.brokers {
                let answers = call(it, broker.node_id)?.into_iter();
                all.extend(answers.map(|answer| (broker.node_id, answer)));
            }
            Ok(all)
        })
    }
}
