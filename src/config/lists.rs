//! The formats of lists: seeds, names, users, addresses, and the replicas that are throttled.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::address::Address;
use super::format::{Format, list_items};
use super::{HostPort, Kind};
use crate::wire::BrokerId;

const SEEDS_MAX: usize = 9;

pub(super) struct Seeds;

impl Format<Vec<HostPort>> for Seeds {
    fn kind(&self) -> Kind {
        Kind::List
    }

    fn accepts(&self) -> String {
        format!("up to {SEEDS_MAX} different HOST:PORT, with commas between")
    }

    fn read(&self, text: &str) -> Option<Vec<HostPort>> {
        let seeds = list_items(text).map(|item| item.to_ascii_lowercase().parse().ok());
        let seeds: Vec<HostPort> = seeds.collect::<Option<_>>()?;
        let distinct: BTreeSet<_> = seeds.iter().collect();
        (distinct.len() == seeds.len() && seeds.len() <= SEEDS_MAX).then_some(seeds)
    }

    fn show(&self, seeds: &Vec<HostPort>) -> Option<String> {
        Some(Vec::from_iter(seeds.iter().map(HostPort::to_string)).join(","))
    }

    fn specific_error(&self, text: &str) -> Option<&'static str> {
        list_items(text).find_map(|item| Address::Reachable.specific_error(item))
    }
}

pub(super) struct Hosts;

impl Format<Vec<String>> for Hosts {
    fn kind(&self) -> Kind {
        Kind::List
    }

    fn accepts(&self) -> String {
        "host names without ports, with commas between".to_owned()
    }

    fn read(&self, text: &str) -> Option<Vec<String>> {
        let is_name = |item: &str| {
            (item.bytes()).all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it))
        };
        (list_items(text).map(|item| is_name(item).then(|| item.to_ascii_lowercase()))).collect()
    }

    fn show(&self, hosts: &Vec<String>) -> Option<String> {
        Some(hosts.join(","))
    }
}

pub(super) struct Names;

impl Format<Vec<String>> for Names {
    fn kind(&self) -> Kind {
        Kind::List
    }

    fn accepts(&self) -> String {
        "names, with commas between".to_owned()
    }

    fn read(&self, text: &str) -> Option<Vec<String>> {
        Some(list_items(text).map(str::to_owned).collect())
    }

    fn show(&self, names: &Vec<String>) -> Option<String> {
        Some(names.join(","))
    }
}

pub(super) struct Mechanisms;

const MECHANISMS: [&str; 4] = ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN", "OAUTHBEARER"];

impl Format<Vec<String>> for Mechanisms {
    fn kind(&self) -> Kind {
        Kind::List
    }

    fn accepts(&self) -> String {
        format!("some of {}", MECHANISMS.join(", "))
    }

    fn read(&self, text: &str) -> Option<Vec<String>> {
        let names = Names.read(&text.to_ascii_uppercase())?;
        (!names.is_empty() && names.iter().all(|it| MECHANISMS.contains(&&it[..]))).then_some(names)
    }

    fn show(&self, names: &Vec<String>) -> Option<String> {
        Names.show(names)
    }
}

pub(super) struct CountByAddress;

impl Format<BTreeMap<IpAddr, usize>> for CountByAddress {
    fn accepts(&self) -> String {
        "a list of IP:COUNT".to_owned()
    }

    fn read(&self, text: &str) -> Option<BTreeMap<IpAddr, usize>> {
        let pair = |item: &str| {
            let (address, count) = item.rsplit_once(':')?;
            let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
            Some((address.to_canonical(), count.trim().parse().ok()?))
        };
        list_items(text).map(pair).collect()
    }

    fn show(&self, counts: &BTreeMap<IpAddr, usize>) -> Option<String> {
        let items = counts
            .iter()
            .map(|(address, count)| format!("{address}:{count}"));
        Some(Vec::from_iter(items).join(","))
    }
}

/// A list of users. As in Kafka, semicolons separate them, since a certificate's subject has
/// commas.
pub(super) struct Users;

impl Format<Vec<String>> for Users {
    fn accepts(&self) -> String {
        "User:NAME, with semicolons between".to_owned()
    }

    fn read(&self, text: &str) -> Option<Vec<String>> {
        let items = (text.split(';').map(str::trim)).filter(|item| !item.is_empty());
        let user = |item: &str| match item.split_once(':')? {
            (kind, name) if kind.trim().eq_ignore_ascii_case("user") && !name.is_empty() => {
                Some(name.trim_start().to_owned())
            }
            _ => None,
        };
        items.map(user).collect()
    }

    fn specific_error(&self, text: &str) -> Option<&'static str> {
        let is_user = |it: &str| it.trim_start().to_ascii_lowercase().starts_with("user:");
        (text.split(',').skip(1).any(is_user))
            .then_some("write one text, with semicolons between the users")
    }

    fn show(&self, users: &Vec<String>) -> Option<String> {
        Some(Vec::from_iter(users.iter().map(|name| format!("User:{name}"))).join(";"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Throttled {
    All,
    /// Each is a partition and a node.
    Replicas(BTreeSet<(i32, i32)>),
}

impl Throttled {
    pub(crate) fn covers(&self, partition: i32, node: BrokerId) -> bool {
        match self {
            Self::All => true,
            Self::Replicas(replicas) => replicas.contains(&(partition, node.0)),
        }
    }
}

pub(super) struct ReplicaList;

impl Format<Throttled> for ReplicaList {
    fn kind(&self) -> Kind {
        Kind::List
    }

    fn accepts(&self) -> String {
        "* or a list of PARTITION:NODE".to_owned()
    }

    fn read(&self, text: &str) -> Option<Throttled> {
        if text.trim() == "*" {
            return Some(Throttled::All);
        }
        let number = |text: &str| text.trim().parse().ok().filter(|number| *number >= 0);
        let replica = |item: &str| {
            let (partition, node) = item.split_once(':')?;
            number(partition).zip(number(node))
        };
        let replicas: Option<_> = list_items(text).map(replica).collect();
        replicas.map(Throttled::Replicas)
    }

    fn show(&self, throttled: &Throttled) -> Option<String> {
        let Throttled::Replicas(replicas) = throttled else {
            return Some("*".to_owned());
        };
        let items = replicas
            .iter()
            .map(|(partition, node)| format!("{partition}:{node}"));
        Some(Vec::from_iter(items).join(","))
    }
}
