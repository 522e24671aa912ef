//! Which topics a group's members subscribe to, by name and by pattern.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::net::{IpAddr, Ipv4Addr};

use twox_hash::XxHash64;

use super::{ConsumerGroup, PARTITION_BYTES};
use crate::auth::acl::{Kind, Operation};
use crate::coordinator::group::context::OperationContext;
use crate::coordinator::pattern::Pattern;
use crate::metadata::Image;
use crate::wire::Uuid;
use crate::wire::stored::MemberValue;

/// Topics that have the same set of subscribers.
pub(super) struct TopicSet {
    /// Each topic's id and partition count.
    pub(super) topics: Vec<(Uuid, i32)>,
    /// The subscribers' positions among the group's members, ascending. Never empty.
    pub(super) members: Vec<usize>,
}

fn matching<'a>(pattern: &str, image: &'a Image) -> Vec<&'a String> {
    let Ok(pattern) = Pattern::new(pattern) else {
        return Vec::new();
    };
    let names = image.topic_ids.keys();
    names.filter(|name| pattern.matches(name)).collect()
}

/// The principal whose ACLs limit the topics that a member's pattern can match.
fn principal(metadata: &MemberValue) -> Option<(&str, IpAddr)> {
    let address = metadata.client_host.trim_start_matches('/').parse();
    let address = address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    Some((metadata.restricted_user.as_ref()?, address))
}

/// Changes when a subscribed topic is created, grows or is deleted. The hash is stored, so the
/// algorithm must not change.
pub(super) fn hash(pools: &[TopicSet]) -> i64 {
    let topics: BTreeSet<_> = pools.iter().flat_map(|pool| &pool.topics).collect();
    let mut hasher = XxHash64::with_seed(0);
    for (id, partitions) in topics {
        hasher.write(&id.0);
        hasher.write(&partitions.to_be_bytes());
    }
    hasher.finish() as i64
}

impl ConsumerGroup {
    /// A member can lose access to a topic that others still subscribe to, which [`hash`] does not
    /// show.
    pub(super) fn has_unsubscribed_target(&self, pools: &[TopicSet]) -> bool {
        let subscribers_by_topic: BTreeMap<_, _> = (pools.iter())
            .flat_map(|pool| pool.topics.iter().map(|(id, _)| (id, &pool.members)))
            .collect();
        self.members.values().enumerate().any(|(position, member)| {
            let mut lists = member
                .target
                .iter()
                .filter_map(|(id, _)| subscribers_by_topic.get(id));
            lists.any(|members| members.binary_search(&position).is_err())
        })
    }

    /// Returns the cohorts (the positions of members with equal subscriptions), and for each topic
    /// name the cohorts that subscribe to it.
    fn subscribers<'a>(
        &'a self,
        image: &'a Image,
    ) -> (Vec<Vec<usize>>, BTreeMap<&'a String, Vec<usize>>) {
        let (mut by_names, mut by_pattern) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for (position, member) in self.members.values().enumerate() {
            by_names
                .entry(&member.metadata.topic_names)
                .or_default()
                .push(position);
            if let Some(pattern) = &member.metadata.topic_regex {
                let by_principal: &mut BTreeMap<_, Vec<_>> = by_pattern.entry(pattern).or_default();
                by_principal
                    .entry(principal(&member.metadata))
                    .or_default()
                    .push(position);
            }
        }
        let named = (by_names.into_iter()).map(|(names, cohort)| (names.iter().collect(), cohort));
        let matched = by_pattern.into_iter().flat_map(|(pattern, by_principal)| {
            let (names, acls) = (matching(pattern, image), &image.security.acls);
            by_principal.into_iter().map(move |(principal, cohort)| {
                let is_authorized = |name: &&String| {
                    principal
                        .is_none_or(|who| acls.allow(who, Operation::Describe, Kind::Topic, name))
                };
                (
                    Vec::from_iter(names.iter().copied().filter(is_authorized)),
                    cohort,
                )
            })
        });
        let (mut cohorts, mut subscribers) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (names, cohort) in named.chain(matched) {
            for name in names {
                subscribers.entry(name).or_default().push(cohorts.len());
            }
            cohorts.push(cohort);
        }
        (cohorts, subscribers)
    }

    pub(in crate::coordinator::group) fn subscribed_topics(
        &self,
        image: &Image,
    ) -> BTreeSet<String> {
        self.subscribers(image).1.into_keys().cloned().collect()
    }

    pub(super) fn pools(&self, context: &OperationContext) -> Vec<TopicSet> {
        let (cohorts, subscribers) = self.subscribers(context.env.image);
        let mut pools: BTreeMap<Vec<usize>, Vec<_>> = BTreeMap::new();
        for (name, subscribed_by) in subscribers {
            if let Some(topic) = context.env.image.topic_named(name) {
                let partitions = topic.partitions.len() as i32;
                pools
                    .entry(subscribed_by)
                    .or_default()
                    .push((topic.id, partitions));
            }
        }
        let pool = |(subscribed_by, topics): (Vec<usize>, _)| {
            let members: BTreeSet<_> = subscribed_by.iter().flat_map(|&it| &cohorts[it]).collect();
            let members = members.into_iter().copied().collect();
            TopicSet { topics, members }
        };
        let mut pools: Vec<_> = pools.into_iter().map(pool).collect();
        self.fit_in_memory(context, &mut pools);
        pools
    }

    /// If there is no memory for more partitions, limits the pools to those already assigned.
    fn fit_in_memory(&self, context: &OperationContext, pools: &mut [TopicSet]) {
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
