//! The broker a protocol test talks to: a fresh one of ours, or the one `E2E_BOOTSTRAP` names.

use std::net::{SocketAddr, ToSocketAddrs};

use super::{Broker, Client, Setup};

const BOOTSTRAP_VARIABLE: &str = "E2E_BOOTSTRAP";

pub fn is_outside() -> bool {
    std::env::var_os(BOOTSTRAP_VARIABLE).is_some()
}

pub struct Target {
    pub address: SocketAddr,
    _own: Option<Broker>,
}

impl Target {
    /// Enough that a connection finds most of a topic's partitions on other shards.
    pub const SHARDS: usize = 4;

    /// Returns the broker and a first connection to it.
    pub fn start() -> (Self, Client) {
        let target = match std::env::var(BOOTSTRAP_VARIABLE) {
            Ok(bootstrap) => {
                let address = bootstrap
                    .to_socket_addrs()
                    .ok()
                    .and_then(|mut all| all.next());
                Self {
                    address: address.expect("E2E_BOOTSTRAP must be HOST:PORT"),
                    _own: None,
                }
            }
            Err(_) => {
                let broker = Setup::new(Self::SHARDS).start();
                Self {
                    address: broker.kafka,
                    _own: Some(broker),
                }
            }
        };
        let client = target.connect();
        (target, client)
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address)
    }
}
