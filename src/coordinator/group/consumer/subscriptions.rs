//! Which topics a group's members want, by name and by pattern.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::net::{IpAddr, Ipv4Addr};

use twox_hash::XxHash64;

use super::{Consumers, PARTITION_BYTES};
use crate::auth::acl::{Kind, Operation};
use crate::coordinator::group::context::OperationContext;
use crate::coordinator::pattern::Pattern;
use crate::metadata::Image;
use crate::wire::Uuid;
use crate::wire::stored::MemberValue;

/// The topics that the same members want.
pub(super) struct Pool {
    /// Each with its count of partitions.
    pub(super) topics: Vec<(Uuid, i32)>,
    /// Positions among the group's members, rising. Never empty.
    pub(super) members: Vec<usize>,
}

fn matching<'a>(pattern: &str, image: &'a Image) -> Vec<&'a String> {
    let Ok(pattern) = Pattern::new(pattern) else {
        return Vec::new();
    };
    let names = image.topic_ids.keys();
    names.filter(|name| pattern.matches(name)).collect()
}

/// Whose ACLs say which topics a member's pattern can match.
fn viewer(about: &MemberValue) -> Option<(&str, IpAddr)> {
    let address = about.client_host.trim_start_matches('/').parse();
    let address = address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    Some((about.restricted_user.as_ref()?, address))
}

/// Changes when a wanted topic appears, grows or goes. It is stored, so it must stay as it is.
pub(super) fn hash(pools: &[Pool]) -> i64 {
    let topics: BTreeSet<_> = pools.iter().flat_map(|pool| &pool.topics).collect();
    let mut hasher = XxHash64::with_seed(0);
    for (id, partitions) in topics {
        hasher.write(&id.0);
        hasher.write(&partitions.to_be_bytes());
    }
    hasher.finish() as i64
}

impl Consumers {
    /// A member can lose its right to a topic that others still want, which [`hash`] does not show.
    pub(super) fn has_unwanted_target(&self, pools: &[Pool]) -> bool {
        let takers: BTreeMap<_, _> = (pools.iter())
            .flat_map(|pool| pool.topics.iter().map(|(id, _)| (id, &pool.members)))
            .collect();
        self.members.values().enumerate().any(|(position, member)| {
            let mut lists = member.target.iter().filter_map(|(id, _)| takers.get(id));
            lists.any(|members| members.binary_search(&position).is_err())
        })
    }

    /// Parties, which are the positions of members that ask for the same; and each wanted name,
    /// with the parties that want it.
    fn subscribers<'a>(
        &'a self,
        image: &'a Image,
    ) -> (Vec<Vec<usize>>, BTreeMap<&'a String, Vec<usize>>) {
        let (mut by_names, mut by_pattern) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for (position, member) in self.members.values().enumerate() {
            by_names
                .entry(&member.about.topic_names)
                .or_default()
                .push(position);
            if let Some(pattern) = &member.about.topic_regex {
                let viewers: &mut BTreeMap<_, Vec<_>> = by_pattern.entry(pattern).or_default();
                viewers
                    .entry(viewer(&member.about))
                    .or_default()
                    .push(position);
            }
        }
        let named = (by_names.into_iter()).map(|(names, party)| (names.iter().collect(), party));
        let matched = by_pattern.into_iter().flat_map(|(pattern, viewers)| {
            let (names, acls) = (matching(pattern, image), &image.rules.acls);
            viewers.into_iter().map(move |(viewer, party)| {
                let is_seen = |name: &&String| {
                    viewer.is_none_or(|who| acls.allow(who, Operation::Describe, Kind::Topic, name))
                };
                (Vec::from_iter(names.iter().copied().filter(is_seen)), party)
            })
        });
        let (mut parties, mut subscribers) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (names, party) in named.chain(matched) {
            for name in names {
                subscribers.entry(name).or_default().push(parties.len());
            }
            parties.push(party);
        }
        (parties, subscribers)
    }

    pub(in crate::coordinator::group) fn subscribed_topics(
        &self,
        image: &Image,
    ) -> BTreeSet<String> {
        self.subscribers(image).1.into_keys().cloned().collect()
    }

    pub(super) fn pools(&self, context: &OperationContext) -> Vec<Pool> {
        let (parties, subscribers) = self.subscribers(context.env.image);
        let mut pools: BTreeMap<Vec<usize>, Vec<_>> = BTreeMap::new();
        for (name, wanted_by) in subscribers {
            if let Some(topic) = context.env.image.topic_named(name) {
                let partitions = topic.partitions.len() as i32;
                pools
                    .entry(wanted_by)
                    .or_default()
                    .push((topic.id, partitions));
            }
        }
        let pool = |(wanted_by, topics): (Vec<usize>, _)| {
            let members: BTreeSet<_> = wanted_by.iter().flat_map(|&it| &parties[it]).collect();
            let members = members.into_iter().copied().collect();
            Pool { topics, members }
        };
        let mut pools: Vec<_> = pools.into_iter().map(pool).collect();
        self.fit_in_memory(context, &mut pools);
        pools
    }

    /// If there is no room for more partitions, leaves only those that the group has.
    fn fit_in_memory(&self, context: &OperationContext, pools: &mut [Pool]) {
        let targets = || self.members.values().map(|member| &member.target);
        let before: usize = targets().map(BTreeSet::len).sum();
        let after: usize = pools
            .iter()
            .flat_map(|it| &it.topics)
            .map(|it| it.1 as usize)
            .sum();
        if context.admits_growth(before * PARTITION_BYTES, after * PARTITION_BYTES) {
            return;
        }
        let mut counts = BTreeMap::new();
        for &(topic, index) in targets().flatten() {
            let count = counts.entry(topic).or_insert(0);
            *count = (index + 1).max(*count);
        }
        for (topic, count) in pools.iter_mut().flat_map(|it| &mut it.topics) {
            *count = counts.get(topic).copied().unwrap_or(0);
        }
    }
}
