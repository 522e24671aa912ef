//! Holds a connection to its quotas. As in Kafka (KIP-219), a reply goes out at once and says how
//! long the client must pause, and nothing more is read from it meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::Context;
use crate::auth::Meter;
use crate::auth::quota::Direction;
use crate::io::{now, race, sleep};
use crate::metrics::{self, Counter};

/// A meter or the lack of one, for one version of the metadata and one client id.
type LookedUp = (u64, String, Option<Arc<Meter>>);

#[derive(Default)]
pub(super) struct Throttle {
    /// By direction.
    meters: [Option<LookedUp>; 2],
    muted_until: Option<Instant>,
}

impl Context<'_> {
    pub(super) fn meter(&self, direction: Direction) -> Option<Arc<Meter>> {
        let (view, client) = (self.shard.view(), self.client_id.borrow());
        let (version, security) = (view.image.version, &view.image.security);
        if security.quotas.is_empty() {
            return None;
        }
        let known = &mut self.throttle.borrow_mut().meters[direction as usize];
        known.take_if(|(at, of, _)| *at != version || *of != *client);
        let look_up = || {
            let who = (&self.principal.borrow().user[..], &client[..]);
            let meter = self
                .shard
                .node
                .authenticator
                .meter(security, direction, who);
            (version, client.clone(), meter)
        };
        known.get_or_insert_with(look_up).2.clone()
    }

    /// Returns the reply's `throttle_time_ms`.
    pub(super) fn charge(&self, direction: Direction, bytes: usize) -> i32 {
        let pause = (self.meter(direction)).map_or(Duration::ZERO, |it| it.charge(bytes, now()));
        if !pause.is_zero() {
            self.throttle.borrow_mut().muted_until = Some(now() + pause);
            metrics::add(Counter::ThrottledRequests, 1);
        }
        pause.as_millis() as i32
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
