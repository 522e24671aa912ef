//! Logs the elections and ISR changes of a committed decision, each with its reason.

use std::collections::BTreeMap;

use crate::metadata::record::Record;
use crate::metadata::{BrokerState, Image};
use crate::metrics::{self, Counter};
use crate::replica::PartitionRegistration;
use crate::wire::BrokerId;

/// How many partitions one line names.
const NAMED_MAX: usize = 50;

/// The first few of `count` items.
pub(super) fn first_of(count: usize, items: impl Iterator<Item = String>) -> String {
    let more = (count > NAMED_MAX).then(|| "...".to_owned());
    Vec::from_iter(items.take(NAMED_MAX).chain(more)).join(", ")
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    LeftIsr,
    JoinedIsr,
    Elected,
    LostLeader,
}

/// Why `node` can no longer lead or follow, if the metadata tells.
fn fault_of(image: &Image, after: &PartitionRegistration, node: BrokerId) -> Option<&'static str> {
    let broker = image
        .brokers
        .get(&node)
        .filter(|_| after.replicas.contains(&node));
    Some(match broker.map(|it| (it.state, it.is_full)) {
        None => "the partition was reassigned",
        Some((BrokerState::Fenced, _)) => "a node is down or has restarted",
        Some((BrokerState::Leaving, _)) => "a node is stopping",
        Some(_) if after.offline.contains(&node) => "a replica is damaged or its disk has failed",
        Some((_, true)) => "a disk is full",
        Some(_) => return None,
    })
}

fn election_reason(
    image: &Image,
    before: &PartitionRegistration,
    after: &PartitionRegistration,
) -> &'static str {
    match before.leader {
        _ if after.unclean_epoch != before.unclean_epoch => {
            "no replica with every record is up (unclean election)"
        }
        None => "the partition had no leader",
        Some(old) => fault_of(image, after, old).unwrap_or(match after.isr.contains(&old) {
            true => "it is the preferred leader",
            false => "the last leader lacked records",
        }),
    }
}

/// One line covers all partitions with the same event, node and reason.
pub(super) fn log_partitions(earlier: &Image, image: &Image, records: &[Record]) {
    let ids = records.iter().filter_map(|record| match record {
        Record::PartitionSet(id, _) => Some(*id),
        _ => None,
    });
    let mut ids = Vec::from_iter(ids.filter(|_| image.brokers.len() > 1));
    ids.sort();
    ids.dedup();
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for id in ids {
        let Some((before, after)) = earlier.partition(id).zip(image.partition(id)) else {
            continue;
        };
        let mut note = |event, node: BrokerId, reason| {
            lines.entry((event, node.0, reason)).or_default().push(id)
        };
        for &node in before.isr.iter().filter(|it| !after.isr.contains(it)) {
            note(
                Event::LeftIsr,
                node,
                fault_of(image, after, node).unwrap_or("it lagged, or did not answer its leader"),
            );
        }
        for &node in after
            .isr
            .iter()
            .filter(|it| !before.isr.contains(it) && Some(**it) != after.leader)
        {
            note(Event::JoinedIsr, node, "it has caught up");
        }
        match (before.leader, after.leader) {
            (_, Some(node)) if after.leader_epoch != before.leader_epoch => {
                note(Event::Elected, node, election_reason(image, before, after))
            }
            (Some(node), None) => note(
                Event::LostLeader,
                node,
                fault_of(image, after, node).unwrap_or("the leader lacked records"),
            ),
            _ => {}
        }
    }
    for ((event, node, reason), ids) in lines {
        let names = ids
            .iter()
            .map(|id| format!("{}-{}", image.topics[&id.topic].name, id.partition));
        let (count, partitions) = (ids.len(), first_of(ids.len(), names));
        match event {
            Event::LeftIsr => {
                metrics::add(Counter::IsrShrinks, count);
                tracing::info!(node, reason, count, partitions, "replicas left their ISR");
            }
            Event::JoinedIsr => {
                metrics::add(Counter::IsrExpands, count);
                tracing::info!(node, reason, count, partitions, "replicas joined their ISR");
            }
            Event::Elected => tracing::info!(node, reason, count, partitions, "elected leaders"),
            Event::LostLeader => tracing::warn!(
                node,
                reason,
                count,
                partitions,
                "partitions lost their leader"
            ),
        }
    }
}
