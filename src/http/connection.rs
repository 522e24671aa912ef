//! One HTTP connection, and its timeouts.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::IoSlice;
use std::net::{IpAddr, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;

use super::login::ConnectionInfo;
use super::routes;
use super::transport::Transport;
use crate::auth::{AccessLevel, ClientAuth, Principal};
use crate::gateway::Gateway;
use crate::io::{Event, Socket, race, timeout};
use crate::shard::Shard;

/// Also the limit on a request's line and headers.
const BUFFER_BYTES_MAX: usize = 16 << 10;
const OVERFLOW_STALL_TIMEOUT: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nContent-Type: application/json\r\n\
    Connection: close\r\n\r\n{\"detail\":\"the request did not arrive in time\"}\n";

pub(super) async fn serve(shard: Rc<Shard>, stream: TcpStream, peer: IpAddr, is_overflow: bool) {
    let Ok(mut socket) = Socket::new(stream) else {
        return;
    };
    let stall_timeout = if is_overflow {
        OVERFLOW_STALL_TIMEOUT
    } else {
        shard.settings().connection_stall_max
    };
    let (authenticator, mut has_certificate) = (&shard.node.authenticator, false);
    if shard.settings().tls_cert.is_some() {
        let secure = authenticator.secure(&mut socket, ClientAuth::Optional);
        match timeout(stall_timeout.min(HANDSHAKE_TIMEOUT), secure).await {
            Some(Ok(is_presented)) => has_certificate = is_presented,
            Some(Err(error)) => return tracing::debug!(%peer, %error, "an HTTP connection failed"),
            None => return,
        }
    }
    let info = ConnectionInfo {
        is_overflow,
        has_certificate,
    };
    let principal = match authenticator.principal_without_sasl(&socket, peer) {
        Ok(principal) => principal,
        // Each request has a login of its own.
        Err(_) if shard.settings().needs_login => {
            Principal::anonymous(peer, AccessLevel::Unauthenticated)
        }
        Err(error) => return tracing::warn!(%peer, "closing an HTTP connection: {error}"),
    };
    let gateway = &Gateway::new(shard.clone(), Rc::new(principal));
    let (is_handling, responses, changed) =
        (&Cell::new(false), &Cell::new(0u64), &Event::default());
    let has_read = &Cell::new(false);
    let service = service_fn(|request| async move {
        is_handling.set(true);
        let mut response = Box::pin(routes::respond(gateway, request, info)).await;
        // Otherwise unauthenticated clients could hold every connection slot with an occasional
        // request.
        if gateway.shard.settings().needs_login
            && gateway.principal.borrow().access_level == AccessLevel::Unauthenticated
        {
            (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
        }
        is_handling.set(false);
        has_read.set(false);
        responses.update(|count| count + 1);
        changed.notify();
        Ok::<_, Infallible>(response)
    });
    let connection = async {
        let served = http1::Builder::new()
            .max_buf_size(BUFFER_BYTES_MAX)
            .keep_alive(!is_overflow)
            .half_close(true)
            // Otherwise hyper copies the body out of the memory that is accounted for it.
            .writev(true)
            .serve_connection(Transport::new(&socket, has_read), service);
        if let Err(error) = served.await {
            tracing::debug!(%error, "an HTTP connection failed");
        }
    };
    let stalled = async {
        loop {
            let before = responses.get();
            let answered =
                timeout(stall_timeout, changed.until(|| responses.get() != before)).await;
            if answered.is_none() && !is_handling.get() {
                break;
            }
        }
        if has_read.get() {
            // Best effort, since the client may not be reading.
            let _ = socket.try_write(&[IoSlice::new(TOO_SLOW)], false);
        }
    };
    race(connection, stalled).await;
    socket.close_gently().await;
}
