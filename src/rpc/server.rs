//! The serving side of one connection. Replies go out in the order in which they become ready.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::lock::Mutex;

use super::{frame, receive_frame};
use crate::codec::Codec;
use crate::config::Timing;
use crate::io::{Budget, Link, spawn, timeout};

const CALLS_SERVED_AT_ONCE: usize = 256;
/// A connection is closed once it has been idle for this many timeouts.
const IDLE_TIMEOUTS: u32 = 30;

/// Replies to each request with the output of `handle`, which is `None` if it cannot be served.
pub(crate) async fn serve_calls<F>(link: Box<dyn Link>, timing: Timing, handle: impl Fn(Bytes) -> F)
where
    F: Future<Output = Option<Vec<u8>>> + 'static,
{
    let (shared, permits) = (
        Rc::new((link, Mutex::new(()))),
        Budget::new(CALLS_SERVED_AT_ONCE),
    );
    let idle_max = timing.timeout * IDLE_TIMEOUTS;
    while let Some(Ok((id, request))) = timeout(idle_max, receive_frame(&*shared.0)).await {
        let (permit, shared, reply) = (permits.take(1).await, shared.clone(), handle(request));
        spawn(async move {
            let reply = reply.await;
            let body = [reply.is_some().encoded(), reply.unwrap_or_default()].concat();
            let _held = (permit, shared.1.lock().await);
            // The caller detects a broken connection by itself.
            let _ = shared.0.send(frame(id, body.into())).await;
        });
    }
}
