//! The HTTP listener: health probes and metrics.

mod routes;
mod transport;

use std::cell::Cell;
use std::convert::Infallible;
use std::net::TcpStream;
use std::rc::Rc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;

use self::transport::Transport;
use crate::io::{Budget, Event, Listener, Socket, race, sleep, spawn, timeout};
use crate::shard::Shard;

const CONNECTIONS_MAX: usize = 32;
const BUFFER_BYTES_MAX: usize = 16 << 10;
/// A connection that completes no request for this long gives up its place.
const IDLE_MAX: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What the readiness probe reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Starting,
    Serving,
    Stopping,
}

pub(crate) async fn listen(shard: Rc<Shard>, listener: Listener, phase: Rc<Cell<Phase>>) {
    let places = Budget::new(CONNECTIONS_MAX);
    loop {
        let place = places.take(1).await;
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY_PAUSE).await;
            continue;
        };
        let (shard, phase) = (shard.clone(), phase.clone());
        spawn(async move {
            serve(&shard, stream, &phase).await;
            drop(place);
        });
    }
}

async fn serve(shard: &Rc<Shard>, stream: TcpStream, phase: &Cell<Phase>) {
    let Ok(socket) = Socket::new(stream) else {
        return;
    };
    let (was_used, used) = (&Cell::new(false), &Event::default());
    let service = service_fn(|request| async move {
        let response = routes::respond(shard, phase.get(), &request).await;
        was_used.set(true);
        used.notify();
        Ok::<_, Infallible>(response)
    });
    let connection = async {
        let served = http1::Builder::new()
            .max_buf_size(BUFFER_BYTES_MAX)
            .half_close(true)
            .serve_connection(Transport::new(socket), service);
        if let Err(error) = served.await {
            tracing::debug!(%error, "an HTTP connection failed");
        }
    };
    race(connection, async {
        while timeout(IDLE_MAX, used.until(|| was_used.take()))
            .await
            .is_some()
        {}
    })
    .await;
}
