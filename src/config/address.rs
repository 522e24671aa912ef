//! `HOST:PORT` addresses. Names are checked for form only; nothing here resolves them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use super::format::Format;

const HOST_BYTES_MAX: usize = 253;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostPort {
    /// A name or an IP address. An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
}

impl HostPort {
    pub(crate) fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || (self.host.parse()).is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        (self.host.parse()).is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }
}

impl FromStr for HostPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains("://") {
            return Err("write HOST:PORT, without a scheme");
        }
        let (host, port) = (text.trim().rsplit_once(':'))
            .filter(|(host, port)| !host.is_empty() && !port.ends_with(']'))
            .ok_or("expected HOST:PORT, such as 127.0.0.1:9092")?;
        let host = match host.strip_prefix('[').and_then(|h| h.strip_suffix(']')) {
            Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
            Some(_) => return Err("the brackets do not hold an IPv6 address"),
            None if host.contains(':') => {
                return Err("expected one HOST:PORT, with an IPv6 host in brackets: [::1]:9092");
            }
            None if is_host_name(host) => host,
            None => return Err("the host is neither a name nor an IP address"),
        };
        let port = (port.parse()).map_err(|_| "the port is not a number from 0 to 65535")?;
        let host = host.to_owned();
        Ok(Self { host, port })
    }
}

fn is_host_name(host: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    host.len() <= HOST_BYTES_MAX && host.bytes().all(allowed)
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

pub(super) enum Address {
    /// An address to listen on.
    Local,
    /// An address that a client can connect to.
    Reachable,
}

impl Format<HostPort> for Address {
    fn accepts(&self) -> String {
        "HOST:PORT".to_owned()
    }

    fn read(&self, text: &str) -> Option<HostPort> {
        text.parse().ok()
    }

    fn show(&self, address: &HostPort) -> Option<String> {
        Some(address.to_string())
    }

    fn specific_error(&self, text: &str) -> Option<&'static str> {
        match (text.parse::<HostPort>(), self) {
            // Without a colon it may be a word such as `off`.
            (Err(why), _) => text.contains(':').then_some(why),
            (Ok(address), Self::Reachable) if address.port == 0 || address.is_wildcard() => {
                Some("clients cannot connect to port 0 or to a wildcard address")
            }
            (Ok(_), _) => None,
        }
    }
}
