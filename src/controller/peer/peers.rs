//! Calls between nodes. One connection to each carries many at once.
//!
//! A message is a `u64` that pairs request and reply, and then the body. A reply is an option,
//! which is empty if the node cannot serve the request.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_channel::oneshot;
use futures_util::lock::Mutex;

use super::admission::Admission;
use super::{DialError, Handshake, MESSAGE_BYTES_MAX, Purpose, Rejection, dial};
use crate::codec::Codec;
use crate::config::{HostPort, Settings, Timing};
use crate::controller::raft::{MemberId, Membership, MetadataFile};
use crate::io::{Budget, Event, Host, Link, Part, race, sleep, spawn, timeout};
use crate::log::superblock::SuperblockFile;
use crate::wire::Uuid;

const CALLS_SERVED_AT_ONCE: usize = 256;
/// The serving side closes a connection that has been idle for this many timeouts.
const IDLE_TIMEOUTS: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::controller) enum Failure {
    /// No member of this cluster runs there.
    Absent,
    Unsent,
    /// It may have been carried out.
    Unanswered,
}

type Principal = oneshot::Sender<Result<Bytes, Failure>>;

/// Where a member is listed to be, and the seed at which it has answered since.
type MemberAddresses = (Option<HostPort>, Option<HostPort>);

#[derive(Default)]
struct Line {
    /// Callers bound these: each has one request under way, for a limited time.
    unsent: RefCell<VecDeque<(Bytes, Principal)>>,
    unanswered: RefCell<BTreeMap<u64, Principal>>,
    work: Event,
    /// Since the first request after the last reply.
    owed_ticks: Cell<Option<u32>>,
}

pub(crate) struct Peers {
    host: Rc<dyn Host>,
    pub(in crate::controller) settings: Arc<Settings>,
    pub(in crate::controller) timing: Timing,
    pub(in crate::controller) incarnation_id: u64,
    pub(in crate::controller) file: Rc<MetadataFile>,
    pub(in crate::controller) admission: Admission,
    /// Where the controller was last said or found to be.
    pub(in crate::controller) hint: RefCell<Option<HostPort>>,
    /// A cluster that has called this node.
    pub(in crate::controller) claimed_by: Cell<Option<Uuid>>,
    own_address: RefCell<Option<HostPort>>,
    addresses: RefCell<BTreeMap<MemberId, MemberAddresses>>,
    open: RefCell<BTreeMap<HostPort, Rc<Line>>>,
}

fn message(number: u64, body: Bytes) -> Vec<Part> {
    vec![Part::Heap(number.encoded().into()), Part::Heap(body)]
}

async fn receive(link: &dyn Link) -> io::Result<(u64, Bytes)> {
    let mut body = link.receive(MESSAGE_BYTES_MAX).await?;
    Ok((body.try_get_u64()?, body))
}

impl Peers {
    /// Opens the metadata. `stopped_cleanly` is what the directory shows of the last process.
    pub(crate) async fn open(
        host: Rc<dyn Host>,
        settings: Arc<Settings>,
        (superblock, stopped_cleanly): (Rc<SuperblockFile>, bool),
        own_address: Option<HostPort>,
    ) -> io::Result<Rc<Self>> {
        let file = MetadataFile::open(host.clone(), &settings.data_dir, superblock.clone()).await?;
        let (incarnation_id, registration_id) = (host.random(), host.random());
        (superblock.update(|it| _ = it.registration_id.get_or_insert(registration_id))).await?;
        Ok(Rc::new(Self {
            host,
            timing: Timing::of(&settings),
            settings,
            incarnation_id,
            admission: Admission::new(file.image(), stopped_cleanly),
            file,
            hint: RefCell::default(),
            claimed_by: Cell::new(None),
            own_address: RefCell::new(own_address),
            addresses: RefCell::default(),
            open: RefCell::default(),
        }))
    }

    pub(in crate::controller) fn own_address(&self) -> Option<HostPort> {
        self.own_address.borrow().clone()
    }

    pub(in crate::controller) fn set_own_address(&self, address: Option<HostPort>) {
        self.own_address.replace(address);
    }

    pub(in crate::controller) fn follow(&self, membership: &Membership) {
        (self.admission).retain(|id| membership.get_node(id).is_some());
        let addresses = &mut *self.addresses.borrow_mut();
        addresses.retain(|id, (listed, _)| membership.get_node(id) == Some(listed));
        for (id, listed) in membership.nodes() {
            addresses
                .entry(*id)
                .or_insert_with(|| (listed.clone(), None));
        }
    }

    /// Only a controller can change a listed address, and electing one takes the right addresses.
    pub(in crate::controller) fn found_at_seed(&self, member: MemberId, seed: HostPort) {
        if let Some((_, found)) = self.addresses.borrow_mut().get_mut(&member) {
            *found = Some(seed);
        }
    }

    pub(in crate::controller) fn address_of(&self, member: MemberId) -> Option<HostPort> {
        let (listed, found) = self.addresses.borrow().get(&member)?.clone();
        found.or(listed)
    }

    async fn dial(
        &self,
        address: &HostPort,
        purpose: Purpose,
    ) -> Result<(Box<dyn Link>, Handshake), DialError> {
        let (own, version) = (self.handshake(purpose), self.admission.metadata_version());
        let (link, answer) = dial(&*self.host, address, (&own, version), self.timing).await?;
        // A copy of the cluster has no say on this directory, nor has a part of one that was brought back.
        let has_say = self.judge(&answer) != Some(Rejection::OtherSeeds)
            && (self.is_copy() || !answer.is_copy());
        if let Some(why @ (Rejection::StaleEpoch | Rejection::LostEntries)) = answer.rejection
            && (own.member == self.member() && has_say)
        {
            self.admission.rejection.set(Some(why));
        }
        Ok((link, answer))
    }

    pub(in crate::controller) async fn introduce(
        &self,
        address: &HostPort,
    ) -> Result<Handshake, DialError> {
        let seeds = self.settings.seeds.clone();
        Ok(self.dial(address, Purpose::Introduction { seeds }).await?.1)
    }

    pub(in crate::controller) async fn call<T: Codec>(
        self: &Rc<Self>,
        address: &HostPort,
        request: Bytes,
        limit: Duration,
    ) -> Result<T, Failure> {
        let line = self.open.borrow().get(address).cloned();
        let line = line.unwrap_or_else(|| {
            let line = Rc::<Line>::default();
            self.open.borrow_mut().insert(address.clone(), line.clone());
            spawn(self.clone().run(address.clone(), line.clone()));
            line
        });
        let (caller, reply) = oneshot::channel();
        line.unsent.borrow_mut().push_back((request, caller));
        line.work.notify();
        drop(line);
        let reply = timeout(limit, reply).await.and_then(Result::ok);
        let reply = reply.unwrap_or(Err(Failure::Unanswered))?;
        let body = Option::<T>::get(&mut &reply[..]);
        body.or(Err(Failure::Unanswered))?.ok_or(Failure::Absent)
    }

    async fn run(self: Rc<Self>, address: HostPort, line: Rc<Line>) {
        let from = self.own_address();
        let failure = match self.dial(&address, Purpose::Calls { from }).await {
            Ok((_, answer)) if answer.rejection.or(self.judge(&answer)).is_some() => {
                Failure::Absent
            }
            Ok((link, answer)) => {
                self.admission.note_answer(&answer);
                let traffic = race(line.send_requests(&*link), line.take_replies(&*link));
                let Err(error) = race(traffic, line.watch(self.timing)).await;
                tracing::debug!(%address, %error, "a connection to another node ended");
                Failure::Unsent
            }
            Err(DialError::Refused | DialError::OtherCluster) => Failure::Absent,
            Err(DialError::Silent | DialError::Other(_)) => Failure::Unsent,
        };
        self.open.borrow_mut().remove(&address);
        for (_, caller) in line.unsent.take() {
            let _ = caller.send(Err(failure));
        }
    }
}

type Ended = io::Result<std::convert::Infallible>;

impl Line {
    async fn send_requests(&self, link: &dyn Link) -> Ended {
        let mut number = 0;
        loop {
            self.work.until(|| !self.unsent.borrow().is_empty()).await;
            let next = self.unsent.borrow_mut().pop_front();
            if let Some((request, caller)) = next.filter(|(_, caller)| !caller.is_canceled()) {
                number += 1;
                (self.unanswered.borrow_mut()).retain(|_, caller| !caller.is_canceled());
                self.unanswered.borrow_mut().insert(number, caller);
                self.owed_ticks.update(|ticks| ticks.or(Some(0)));
                link.send(message(number, request)).await?;
            }
        }
    }

    async fn take_replies(&self, link: &dyn Link) -> Ended {
        loop {
            let (number, body) = receive(link).await?;
            self.owed_ticks.set(None);
            if let Some(caller) = self.unanswered.borrow_mut().remove(&number) {
                let _ = caller.send(Ok(body));
            }
        }
    }

    /// After a partition heals, a new connection works long before TCP would retry on the old one.
    async fn watch(&self, timing: Timing) -> Ended {
        while self.owed_ticks.get() < Some(Timing::TICKS_PER_TIMEOUT) {
            sleep(timing.tick()).await;
            self.owed_ticks.update(|ticks| Some(ticks? + 1));
        }
        Err(ErrorKind::TimedOut.into())
    }
}

/// Answers each request with what `answer` gives, which is `None` if it cannot be served.
pub(in crate::controller) async fn serve_calls<F>(
    link: Box<dyn Link>,
    timing: Timing,
    answer: impl Fn(Bytes) -> F,
) where
    F: Future<Output = Option<Vec<u8>>> + 'static,
{
    let (shared, turns) = (
        Rc::new((link, Mutex::new(()))),
        Budget::new(CALLS_SERVED_AT_ONCE),
    );
    let idle_max = timing.timeout * IDLE_TIMEOUTS;
    while let Some(Ok((number, request))) = timeout(idle_max, receive(&*shared.0)).await {
        let (turn, shared, answer) = (turns.take(1).await, shared.clone(), answer(request));
        spawn(async move {
            let answer = answer.await;
            let body = [answer.is_some().encoded(), answer.unwrap_or_default()].concat();
            let _held = (turn, shared.1.lock().await);
            // The caller finds out by itself that the connection is broken.
            let _ = shared.0.send(message(number, body.into())).await;
        });
    }
}
