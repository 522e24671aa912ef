//! Consumers that between them read every record of one topic once.

use ringmill::admin::ClassicMember;

use super::clock::Nanos;
use crate::workload::Workload;

/// How far a partition has been read, and by whom.
pub struct Position {
    pub offset: i64,
    /// Where the run began.
    first_offset: i64,
    pub is_out_of_range: bool,
    /// When the last Fetch that found the end of the partition was sent.
    pub at_end_since: Option<Nanos>,
    pub reader: Option<usize>,
}

/// A consumer's group membership, which outlasts its connection.
#[derive(Clone)]
pub struct Member {
    pub state: ClassicMember,
    /// The generation of its assignment, while it has one.
    pub generation: Option<i32>,
}

pub struct Subscription {
    pub topic: usize,
    /// The subscription's index among those of its topic.
    pub number: usize,
    /// Indexed by partition. A new reader goes on from here, not from the group's last commit,
    /// so a rebalance causes no duplicates.
    pub positions: Vec<Position>,
    /// When the positions were last reset. The response to an earlier Fetch is ignored.
    pub moved_at: Nanos,
    pub group: Option<String>,
    pub members: Vec<Member>,
}

impl Subscription {
    /// Without a group, the partitions are assigned round-robin, and only those of the consumers
    /// that this thread `runs` are read.
    pub fn new(
        (topic, number): (usize, usize),
        start_offsets: &[i64],
        group: Option<String>,
        workload: &Workload,
        runs: impl Fn(usize) -> bool,
    ) -> Self {
        let consumers = workload.consumers as usize;
        let position = |(partition, &offset)| Position {
            offset,
            first_offset: offset,
            is_out_of_range: false,
            at_end_since: None,
            reader: Some(partition % consumers).filter(|it| group.is_none() && runs(*it)),
        };
        let member = |group: &String| Member {
            state: ClassicMember::new(group),
            generation: None,
        };
        Self {
            topic,
            number,
            moved_at: 0,
            positions: start_offsets.iter().enumerate().map(position).collect(),
            members: group
                .as_ref()
                .map_or_else(Vec::new, |it| vec![member(it); consumers]),
            group,
        }
    }

    pub fn is_out_of_range(&self) -> bool {
        self.positions.iter().any(|it| it.is_out_of_range)
    }

    /// Resets the positions that are out of range. Returns how many records were read and have
    /// since been truncated. The verifier itself notices those deleted unread from the log's start.
    pub fn reset_out_of_range(&mut self, starts: &[i64], ends: &[i64], now: Nanos) -> u64 {
        let mut truncated = 0;
        for ((position, &start), &end) in self.positions.iter_mut().zip(starts).zip(ends) {
            if std::mem::take(&mut position.is_out_of_range) {
                truncated += position.offset.saturating_sub(end).max(0) as u64;
                position.offset = position.offset.max(start).min(end);
            }
        }
        self.moved_at = now;
        truncated
    }

    pub fn rewind(&mut self, now: Nanos) {
        for position in &mut self.positions {
            (position.offset, position.at_end_since) = (position.first_offset, None);
        }
        self.moved_at = now;
    }

    pub fn release(&mut self, consumer: usize) {
        self.members[consumer].generation = None;
        for position in &mut self.positions {
            position.reader.take_if(|reader| *reader == consumer);
        }
    }

    pub fn is_stable(&self) -> bool {
        let is_in_generation =
            |it: &Member| it.generation.is_some() && it.generation == self.members[0].generation;
        self.members.iter().all(is_in_generation)
            && self.own_positions().all(|it| it.reader.is_some())
    }

    /// Without those that another thread reads.
    pub fn own_positions(&self) -> impl Iterator<Item = &Position> {
        (self.positions.iter()).filter(|it| self.group.is_some() || it.reader.is_some())
    }
}
