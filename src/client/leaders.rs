//! Asks partitions' leaders, each once for all that it leads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::routing::Patience;
use super::{Client, Error, Partition, Result};
use crate::wire::ErrorCode;

/// A table is better with a gap for an offline partition than late.
const GLANCE: Duration = Duration::from_secs(1);

type Answers<T> = BTreeMap<Partition, Result<T>>;

/// Makes the request for one leader's partitions, and returns what it says of each.
pub(super) trait Ask<T>: Fn(&mut Client, i32, &[&Partition]) -> Result<Answers<T>> {}
impl<T, F: Fn(&mut Client, i32, &[&Partition]) -> Result<Answers<T>>> Ask<T> for F {}

pub(super) fn leaderless(partition: &Partition) -> Error {
    let what = format!("use {partition}");
    Error::refused(ErrorCode::LEADER_NOT_AVAILABLE, None, what)
}

impl Client {
    /// Fails unless every partition answers.
    pub(super) fn ask_leaders<T>(
        &mut self,
        partitions: &[Partition],
        ask: impl Ask<T>,
    ) -> Result<BTreeMap<Partition, T>> {
        let mut answers = BTreeMap::new();
        let patience = self.patience();
        self.gather(partitions, patience, ask, &mut answers)?;
        Ok(answers)
    }

    /// Leaves out the partitions that do not answer soon.
    pub(super) fn glance_at_leaders<T>(
        &mut self,
        partitions: &[Partition],
        ask: impl Ask<T>,
    ) -> BTreeMap<Partition, T> {
        let mut answers = BTreeMap::new();
        let _ = self.gather(partitions, Patience::new(GLANCE), ask, &mut answers);
        answers
    }

    fn gather<T>(
        &mut self,
        partitions: &[Partition],
        mut patience: Patience,
        ask: impl Ask<T>,
        answers: &mut BTreeMap<Partition, T>,
    ) -> Result<()> {
        loop {
            let open = Vec::from_iter(partitions.iter().filter(|it| !answers.contains_key(it)));
            if open.is_empty() {
                return Ok(());
            }
            let failures = self
                .round(&open, &ask, answers)
                .unwrap_or_else(|it| vec![it]);
            if let Some(worst) = failures.into_iter().min_by_key(Error::is_transient) {
                self.back_off(&mut patience, worst)?;
            }
        }
    }

    /// Returns the failures of single leaders and partitions.
    fn round<T>(
        &mut self,
        partitions: &[&Partition],
        ask: &impl Ask<T>,
        answers: &mut BTreeMap<Partition, T>,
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
            let Ok(mut given) = ask(self, node, &partitions).map_err(|it| failures.push(it)) else {
                continue;
            };
            for partition in partitions {
                match given.remove(partition) {
                    Some(Ok(answer)) => drop(answers.insert(partition.clone(), answer)),
                    Some(Err(error)) => failures.push(error),
                    None => failures.push(Error::BadReply(format!("it leaves out {partition}"))),
                }
            }
        }
        Ok(failures)
    }
}

/// One partition's part of a reply. `verb` completes "cannot ... orders-0".
pub(super) fn answer<T>(
    partition: Partition,
    code: ErrorCode,
    verb: &str,
    value: T,
) -> (Partition, Result<T>) {
    let outcome = Error::check(code, None, || format!("{verb} {partition}"));
    (partition, outcome.map(|()| value))
}
