//! A network that is worse than TCP: it loses, delays and repeats single messages.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures_channel::mpsc;
use futures_util::future::{LocalBoxFuture, pending};
use futures_util::{StreamExt, lock};

use super::store::Bucket;
use super::{SimHost, current};
use crate::io::net::link::Detached;
use crate::io::{Acceptor, Host, Link, Part, race};

#[derive(Default)]
pub(crate) struct Network {
    listeners: RefCell<BTreeMap<String, Weak<mpsc::UnboundedSender<SimLink>>>>,
    /// Nothing passes from the first host to the second.
    pub(crate) blocked: RefCell<BTreeSet<(String, String)>>,
    /// The share of messages that are lost, that are late, and that are repeated.
    pub(crate) fault_rate: Cell<f64>,
    /// By URL.
    buckets: RefCell<BTreeMap<String, Rc<Bucket>>>,
}

impl Network {
    pub(crate) fn bucket(&self, url: &str) -> Rc<Bucket> {
        self.buckets
            .borrow_mut()
            .entry(url.to_owned())
            .or_default()
            .clone()
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.blocked.borrow().is_empty() && self.fault_rate.get() == 0.0
    }

    fn is_cut(&self, from: &str, to: &str) -> bool {
        (self.blocked.borrow().iter()).any(|cut| cut.0 == from && cut.1 == to)
    }
}

/// One direction of a link.
#[derive(Default)]
struct Pipe {
    /// By time of arrival. `None` ends the link.
    messages: BTreeMap<(u64, u64), Option<Bytes>>,
    sent: u64,
    last_arrival_us: u64,
    reader: Option<Waker>,
}

struct SimLink {
    own: String,
    other: String,
    incoming: Arc<Mutex<Pipe>>,
    outgoing: Arc<Mutex<Pipe>>,
}

impl SimLink {
    fn post(&self, host: &SimHost, message: Option<Bytes>) {
        let network = host.network();
        let is_troubled = || host.chance() < network.fault_rate.get();
        if network.is_cut(&self.own, &self.other) || is_troubled() {
            return;
        }
        let pipe = &mut *self.outgoing.lock().unwrap();
        for _ in 0..1 + usize::from(is_troubled()) {
            let in_order = (host.now_us() + 50 + host.random() % 500).max(pipe.last_arrival_us);
            pipe.last_arrival_us = in_order;
            let lateness = match is_troubled() {
                true => host.random() % (1 << (10 + host.random() % 11)),
                false => 0,
            };
            pipe.sent += 1;
            (pipe.messages).insert((in_order + lateness, pipe.sent), message.clone());
        }
        pipe.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Drop for SimLink {
    fn drop(&mut self) {
        if let Some(host) = current().filter(SimHost::has_power) {
            self.post(&host, None);
        }
    }
}

impl Link for SimLink {
    fn send(&self, message: Vec<Part>) -> LocalBoxFuture<'_, io::Result<()>> {
        let bytes = message.iter().map(Part::bytes).collect::<Vec<_>>().concat();
        self.post(&current().unwrap(), Some(bytes.into()));
        Box::pin(async { Ok(()) })
    }

    fn receive(&self, _: usize) -> LocalBoxFuture<'_, io::Result<Bytes>> {
        let host = current().unwrap();
        Box::pin(async move {
            loop {
                let (next_us, sent) = {
                    let pipe = &mut *self.incoming.lock().unwrap();
                    let next_us = pipe.messages.keys().next().map(|key| key.0);
                    if next_us.is_some_and(|at| at <= host.now_us()) {
                        let message = pipe.messages.pop_first().unwrap().1;
                        return message.ok_or(ErrorKind::UnexpectedEof.into());
                    }
                    (next_us, pipe.sent)
                };
                let more_sent = poll_fn(|cx| {
                    let pipe = &mut *self.incoming.lock().unwrap();
                    pipe.reader = Some(cx.waker().clone());
                    match pipe.sent == sent {
                        true => Poll::Pending,
                        false => Poll::Ready(()),
                    }
                });
                match next_us.map(|at| Duration::from_micros(at - host.now_us())) {
                    Some(wait) => race(host.sleep(wait), more_sent).await,
                    None => more_sent.await,
                }
            }
        })
    }

    fn detach(self: Box<Self>) -> Detached {
        Box::new(move || Ok(self))
    }
}

struct SimAcceptor {
    _sender: Rc<mpsc::UnboundedSender<SimLink>>,
    arrivals: lock::Mutex<mpsc::UnboundedReceiver<SimLink>>,
}

impl Acceptor for SimAcceptor {
    fn accept_link(&self) -> LocalBoxFuture<'_, io::Result<crate::io::Io<Box<dyn Link>>>> {
        Box::pin(async {
            let link: Box<dyn Link> = Box::new(self.arrivals.lock().await.next().await.unwrap());
            Ok(Box::pin(async { Ok(link) }) as _)
        })
    }
}

impl SimHost {
    /// Accepts links to this machine's name, on any port.
    pub(crate) fn listen(&self) -> Box<dyn Acceptor> {
        let (sender, arrivals) = mpsc::unbounded();
        let sender = Rc::new(sender);
        (self.network().listeners.borrow_mut()).insert(self.name().into(), Rc::downgrade(&sender));
        Box::new(SimAcceptor {
            _sender: sender,
            arrivals: arrivals.into(),
        })
    }

    pub(super) async fn dial(self, other: String) -> io::Result<Box<dyn Link>> {
        self.sleep(Duration::from_micros(100 + self.random() % 500))
            .await;
        let (network, own) = (self.network(), self.name().to_owned());
        if network.is_cut(&own, &other) || network.is_cut(&other, &own) {
            pending::<()>().await;
        }
        let listener = network.listeners.borrow().get(&other).cloned();
        let Some(listener) = listener else {
            // A machine without power refuses nothing.
            return pending().await;
        };
        let sender = listener.upgrade().ok_or(ErrorKind::ConnectionRefused)?;
        let link = SimLink {
            own,
            other,
            incoming: Arc::default(),
            outgoing: Arc::default(),
        };
        let far_end = SimLink {
            own: link.other.clone(),
            other: link.own.clone(),
            incoming: link.outgoing.clone(),
            outgoing: link.incoming.clone(),
        };
        (sender.unbounded_send(far_end)).or(Err(ErrorKind::ConnectionRefused))?;
        Ok(Box::new(link))
    }

    pub(super) fn leave_network(&self) {
        self.network().listeners.borrow_mut().remove(self.name());
    }
}
