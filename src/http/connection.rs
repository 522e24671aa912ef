//! One HTTP connection, and how long it may keep its place.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::IoSlice;
use std::net::{IpAddr, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;

use super::login::Arrival;
use super::routes;
use super::transport::Transport;
use crate::auth::{Demand, Rank};
use crate::gateway::Gateway;
use crate::io::{Event, Socket, race, timeout};
use crate::shard::Shard;

/// Also the limit on a request's line and headers.
const BUFFER_BYTES_MAX: usize = 16 << 10;
const SPARE_PATIENCE: Duration = Duration::from_secs(1);
const HANDSHAKE_MAX: Duration = Duration::from_secs(10);
const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nContent-Type: application/json\r\n\
    Connection: close\r\n\r\n{\"detail\":\"the request did not arrive in time\"}\n";

pub(super) async fn serve(shard: Rc<Shard>, stream: TcpStream, peer: IpAddr, is_spare: bool) {
    let Ok(mut socket) = Socket::new(stream) else {
        return;
    };
    let patience = if is_spare {
        SPARE_PATIENCE
    } else {
        shard.settings().connection_stall_max
    };
    let (authenticator, mut has_certificate) = (&shard.node.authenticator, false);
    if shard.settings().tls_cert.is_some() {
        let secure = authenticator.secure(&mut socket, Demand::Optional);
        match timeout(patience.min(HANDSHAKE_MAX), secure).await {
            Some(Ok(is_shown)) => has_certificate = is_shown,
            Some(Err(error)) => return tracing::debug!(%peer, %error, "an HTTP connection failed"),
            None => return,
        }
    }
    let arrival = Arrival {
        is_spare,
        has_certificate,
    };
    let gateway = &Gateway::new(shard.clone(), Rc::new(authenticator.visitor(&socket, peer)));
    let (is_answering, answers, changed) = (&Cell::new(false), &Cell::new(0u64), &Event::default());
    let has_read = &Cell::new(false);
    let service = service_fn(|request| async move {
        is_answering.set(true);
        let mut response = Box::pin(routes::respond(gateway, request, arrival)).await;
        // Else strangers could keep every place by asking now and then.
        if gateway.shard.settings().needs_login
            && gateway.principal.borrow().rank == Rank::Unauthenticated
        {
            (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
        }
        is_answering.set(false);
        has_read.set(false);
        answers.update(|count| count + 1);
        changed.notify();
        Ok::<_, Infallible>(response)
    });
    let connection = async {
        let served = http1::Builder::new()
            .max_buf_size(BUFFER_BYTES_MAX)
            .keep_alive(!is_spare)
            .half_close(true)
            // Else a reply is copied out of the memory that is counted for it.
            .writev(true)
            .serve_connection(Transport::new(&socket, has_read), service);
        if let Err(error) = served.await {
            tracing::debug!(%error, "an HTTP connection failed");
        }
    };
    let stalled = async {
        loop {
            let before = answers.get();
            let answered = timeout(patience, changed.until(|| answers.get() != before)).await;
            if answered.is_none() && !is_answering.get() {
                break;
            }
        }
        if has_read.get() {
            // A client that cannot take even this is beyond telling.
            let _ = socket.try_write(&[IoSlice::new(TOO_SLOW)], false);
        }
    };
    race(connection, stalled).await;
    socket.close_gently().await;
}
