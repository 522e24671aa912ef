//! Which topics a group's members want, by name and by pattern.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use regex_lite::{Regex, RegexBuilder};
use twox_hash::XxHash64;

use super::Consumers;
use crate::cluster::Image;
use crate::wire::Uuid;

/// Bounds the time that matching one name can take.
const COMPILED_PATTERN_BYTES_MAX: usize = 256 << 10;

/// The topics that the same members want.
pub(super) struct Pool {
    /// Each with its count of partitions.
    pub(super) topics: Vec<(Uuid, i32)>,
    /// Positions among the group's members, rising. Never empty.
    pub(super) members: Vec<usize>,
}

/// The pattern must match the whole of a name.
pub(super) fn compile(pattern: &str) -> Result<Regex, regex_lite::Error> {
    let build =
        |pattern: &str| (RegexBuilder::new(pattern).size_limit(COMPILED_PATTERN_BYTES_MAX)).build();
    // Alone first, or `a)|(b` would pass.
    build(pattern)?;
    build(&format!("^(?:{pattern})$"))
}

fn matching<'a>(pattern: &str, image: &'a Image) -> Vec<&'a String> {
    let Ok(regex) = compile(pattern) else {
        return Vec::new();
    };
    let names = image.topic_ids.keys();
    names.filter(|name| regex.is_match(name)).collect()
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
    /// Each wanted name, with the positions of the members that want it.
    fn subscribers<'a>(&'a self, image: &'a Image) -> BTreeMap<&'a String, Vec<usize>> {
        let mut matches = BTreeMap::new();
        let mut subscribers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (position, member) in self.members.values().enumerate() {
            let matched = member.about.topic_regex.as_ref().map(|pattern| {
                &*(matches.entry(pattern)).or_insert_with(|| matching(pattern, image))
            });
            let matched = matched.into_iter().flatten().copied();
            for name in member.about.topic_names.iter().chain(matched) {
                let members = subscribers.entry(name).or_default();
                if members.last() != Some(&position) {
                    members.push(position);
                }
            }
        }
        subscribers
    }

    pub(in crate::group) fn subscribed_topics(&self, image: &Image) -> BTreeSet<String> {
        self.subscribers(image).into_keys().cloned().collect()
    }

    pub(super) fn pools(&self, image: &Image) -> Vec<Pool> {
        let mut pools: BTreeMap<Vec<usize>, Vec<_>> = BTreeMap::new();
        for (name, members) in self.subscribers(image) {
            if let Some(topic) = image.topic_named(name) {
                let partitions = topic.partitions.len() as i32;
                pools
                    .entry(members)
                    .or_default()
                    .push((topic.id, partitions));
            }
        }
        let pool = |(members, topics)| Pool { topics, members };
        pools.into_iter().map(pool).collect()
    }
}
