//! One connection for each address, opened by the first call and dropped when it fails.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::RpcError;
use super::connection::RpcConnection;
use crate::codec::Codec;
use crate::config::{HostPort, Timing};
use crate::io::{Link, spawn, timeout};

pub(crate) struct RpcPool {
    timing: Timing,
    connections: RefCell<BTreeMap<HostPort, Rc<RpcConnection>>>,
}

impl RpcPool {
    pub(crate) fn new(timing: Timing) -> Rc<Self> {
        Rc::new(Self {
            timing,
            connections: RefCell::default(),
        })
    }

    /// `connect` is called only if there is no connection to `address`. If it fails, every call
    /// that is queued for the address gets its error.
    pub(crate) async fn call<T: Codec, F>(
        self: &Rc<Self>,
        address: &HostPort,
        request: Bytes,
        limit: Duration,
        connect: impl FnOnce() -> F,
    ) -> Result<T, RpcError>
    where
        F: Future<Output = Result<Box<dyn Link>, RpcError>> + 'static,
    {
        let connection = self.connections.borrow().get(address).cloned();
        let connection = connection.unwrap_or_else(|| {
            let new = Rc::<RpcConnection>::default();
            (self.connections.borrow_mut()).insert(address.clone(), new.clone());
            spawn(self.clone().run(address.clone(), new.clone(), connect()));
            new
        });
        let reply = connection.enqueue(request);
        // Holding the connection would keep this call waiting after the connection has failed.
        drop(connection);
        let reply = timeout(limit, reply).await.and_then(Result::ok);
        let reply = reply.unwrap_or(Err(RpcError::Unanswered))?;
        let body = Option::<T>::get(&mut &reply[..]);
        body.or(Err(RpcError::Unanswered))?.ok_or(RpcError::Absent)
    }

    async fn run(
        self: Rc<Self>,
        address: HostPort,
        connection: Rc<RpcConnection>,
        connect: impl Future<Output = Result<Box<dyn Link>, RpcError>>,
    ) {
        let error = match connect.await {
            Ok(link) => {
                let Err(error) = connection.run(&*link, self.timing).await;
                tracing::debug!(%address, %error, "a connection to another node ended");
                RpcError::Unsent
            }
            Err(error) => error,
        };
        self.connections.borrow_mut().remove(&address);
        connection.fail_unsent(error);
    }
}
