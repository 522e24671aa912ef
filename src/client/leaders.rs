//! Sends each leader one request for all the partitions that it leads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::routing::Backoff;
use super::{Client, Error, Partition, Result};
use crate::wire::ErrorCode;

/// Short, so that an offline partition leaves a gap in a table instead of delaying it.
const BEST_EFFORT_TIMEOUT: Duration = Duration::from_secs(1);

type PartitionResults<T> = BTreeMap<Partition, Result<T>>;

/// Sends the request for one leader's partitions, and returns each partition's result.
pub(super) trait LeaderCall<T>:
    Fn(&mut Client, i32, &[&Partition]) -> Result<PartitionResults<T>>
{
}
impl<T, F: Fn(&mut Client, i32, &[&Partition]) -> Result<PartitionResults<T>>> LeaderCall<T> for F {}

pub(super) fn leaderless(partition: &Partition) -> Error {
    let what = format!("use {partition}");
    Error::refused(ErrorCode::LEADER_NOT_AVAILABLE, None, what)
}

impl Client {
    /// Fails unless every partition answers.
    pub(super) fn call_leaders<T>(
        &mut self,
        partitions: &[Partition],
        call: impl LeaderCall<T>,
    ) -> Result<BTreeMap<Partition, T>> {
        let mut results = BTreeMap::new();
        let backoff = self.backoff();
        self.call_until_done(partitions, backoff, call, &mut results)?;
        Ok(results)
    }

    /// Leaves out the partitions that do not answer soon.
    pub(super) fn try_call_leaders<T>(
        &mut self,
        partitions: &[Partition],
        call: impl LeaderCall<T>,
    ) -> BTreeMap<Partition, T> {
        let mut results = BTreeMap::new();
        let _ = self.call_until_done(
            partitions,
            Backoff::new(BEST_EFFORT_TIMEOUT),
            call,
            &mut results,
        );
        results
    }

    fn call_until_done<T>(
        &mut self,
        partitions: &[Partition],
        mut backoff: Backoff,
        call: impl LeaderCall<T>,
        results: &mut BTreeMap<Partition, T>,
    ) -> Result<()> {
        loop {
            let unanswered =
                Vec::from_iter(partitions.iter().filter(|it| !results.contains_key(it)));
            if unanswered.is_empty() {
                return Ok(());
            }
            let failures = self
                .call_once(&unanswered, &call, results)
                .unwrap_or_else(|it| vec![it]);
            if let Some(worst) = failures.into_iter().min_by_key(Error::is_transient) {
                self.back_off(&mut backoff, worst)?;
            }
        }
    }

    /// Returns the failures of single leaders and partitions.
    fn call_once<T>(
        &mut self,
        partitions: &[&Partition],
        call: &impl LeaderCall<T>,
        results: &mut BTreeMap<Partition, T>,
    ) -> Result<Vec<Error>> {
        let names = Vec::from_iter(BTreeSet::from_iter(partitions.iter().map(|it| &*it.topic)));
        let mut leaders = BTreeMap::new();
        for topic in self.metadata(Some(&names), false)?.topics {
            let name = topic.name.unwrap_or_default();
            for it in topic.partitions.iter().filter(|it| it.leader_id >= 0) {
                leaders.insert(Partition::new(&name, it.partition_index), it.leader_id);
            }
        }
        let mut failures = Vec::new();
        let mut led = BTreeMap::<i32, Vec<&Partition>>::new();
        for &partition in partitions {
            match leaders.get(partition) {
                Some(&node) => led.entry(node).or_default().push(partition),
                None => failures.push(leaderless(partition)),
            }
        }
        for (node, partitions) in led {
            let Ok(mut response) = call(self, node, &partitions).map_err(|it| failures.push(it))
            else {
                continue;
            };
            for partition in partitions {
                match response.remove(partition) {
                    Some(Ok(value)) => drop(results.insert(partition.clone(), value)),
                    Some(Err(error)) => failures.push(error),
                    None => failures.push(Error::BadReply(format!("it leaves out {partition}"))),
                }
            }
        }
        Ok(failures)
    }
}

/// One partition's part of a reply. `verb` completes "cannot ... orders-0".
pub(super) fn partition_result<T>(
    partition: Partition,
    code: ErrorCode,
    verb: &str,
    value: T,
) -> (Partition, Result<T>) {
    let outcome = Error::check(code, None, || format!("{verb} {partition}"));
    (partition, outcome.map(|()| value))
}
