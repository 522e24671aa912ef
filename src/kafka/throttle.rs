//! Holds a connection to its quotas. As in Kafka (KIP-219), a reply goes out at once and says how
//! long the client must pause, and nothing more is read from it meanwhile.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::Context;
use crate::auth::Meter;
use crate::auth::quota::{MILLION, QuotaType};
use crate::io::{now, race, sleep};
use crate::metrics::traffic::Traffic;
use crate::metrics::{self, Counter};

/// As in Kafka, so that one slow request cannot cost a consumer its session.
const REQUEST_THROTTLE_MAX: Duration = Duration::from_secs(1);

/// A meter or the lack of one, for one version of the metadata and one client id.
type LookedUp = (u64, String, Option<Arc<Meter>>);

#[derive(Default)]
pub(super) struct Throttle {
    /// By type.
    meters: [Option<LookedUp>; QuotaType::OF_CLIENTS.len()],
    muted_until: Option<Instant>,
    /// The shard's time that has not been charged yet. It is measured only under a quota.
    busy: Option<Duration>,
}

impl Context<'_> {
    pub(super) fn meter(&self, kind: QuotaType) -> Option<Arc<Meter>> {
        let (view, client) = (self.shard.view(), self.client_id.borrow());
        let (version, security) = (view.image.version, &view.image.security);
        if security.quotas.is_empty() {
            return None;
        }
        let known = &mut self.throttle.borrow_mut().meters[kind as usize];
        known.take_if(|(at, of, _)| *at != version || *of != *client);
        let look_up = || {
            let who = (&self.principal.borrow().user[..], &client[..]);
            let meter = self.shard.node.authenticator.meter(security, kind, who);
            (version, client.clone(), meter)
        };
        known.get_or_insert_with(look_up).2.clone()
    }

    /// Returns the reply's `throttle_time_ms`.
    pub(super) fn mute(&self, pause: Duration) -> i32 {
        if !pause.is_zero() {
            let until = &mut self.throttle.borrow_mut().muted_until;
            // Pauses overlap.
            let added =
                (now() + pause).saturating_duration_since(until.unwrap_or_else(now).max(now()));
            *until = (*until).max(Some(now() + pause));
            metrics::add(Counter::ThrottledRequests, 1);
            self.count(Traffic {
                throttled_ms: added.as_millis() as u64,
                ..Traffic::default()
            });
        }
        pause.as_millis() as i32
    }

    /// Returns the reply's `throttle_time_ms`.
    pub(super) fn charge(&self, kind: QuotaType, bytes: usize) -> i32 {
        (self.meter(kind)).map_or(0, |it| self.mute(it.charge(bytes as u64, now())))
    }

    /// Charges the time since the last call. Returns the reply's `throttle_time_ms`.
    pub(super) fn charge_time(&self) -> i32 {
        let meter = self
            .meter(QuotaType::Request)
            .filter(|_| self.is_logged_in());
        let next = meter.as_ref().map(|_| Duration::ZERO);
        let busy = std::mem::replace(&mut self.throttle.borrow_mut().busy, next);
        let percent = busy.unwrap_or_default().as_secs_f64() * 100.0;
        let pause = |it: Arc<Meter>| it.charge((percent * MILLION as f64) as u64, now());
        meter.map_or(0, |it| self.mute(pause(it).min(REQUEST_THROTTLE_MAX)))
    }

    /// Runs the connection's work, and measures it for [`Self::charge_time`].
    pub(super) fn timed<F: Future>(
        &self,
        mut work: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |cx| {
            let began = self.throttle.borrow().busy.map(|_| now());
            let poll = work.as_mut().poll(cx);
            if let (Some(began), Some(busy)) = (began, &mut self.throttle.borrow_mut().busy) {
                *busy += now() - began;
            }
            poll
        })
    }

    pub(super) fn is_muted(&self) -> bool {
        self.throttle.borrow().muted_until.is_some()
    }

    pub(super) async fn until_unmuted(&self) {
        let muted_until = self.throttle.borrow_mut().muted_until.take();
        if let Some(end) = muted_until {
            // Not when the client has closed its side, since it may have left requests behind.
            let stopping = async {
                match self.slot {
                    Some(slot) => slot.stopping().await,
                    None => std::future::pending().await,
                }
            };
            race(sleep(end.saturating_duration_since(now())), stopping).await;
        }
    }
}
