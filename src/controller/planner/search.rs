//! The search for better places for replicas and leaders. No I/O.
//!
//! A node's load is its count of replicas, its count in each topic, its bytes and its traffic, in
//! units of the average partition. A move must lower the sum of all squared loads by more than it
//! costs. So the search ends, and any first part of a plan is an improvement too. Racks come first.

use rustc_hash::FxHashMap;

use crate::controller::protocol::{DiskUse, PartitionLoad};
use crate::metadata::PARTITIONS_PER_YIELD;

/// An even spread of one topic counts this much more than an even total.
const TOPIC_WEIGHT: f64 = 3.0;
/// The average partition counts as at least this large and this busy, since less is not worth a move.
const BYTES_UNIT_MIN: f64 = (16 << 20) as f64;
const TRAFFIC_UNIT_MIN: f64 = (256 << 10) as f64;
/// Nodes that differ by less than this share of the average are even.
const BYTES_TOLERANCE: f64 = 0.05;
const TRAFFIC_TOLERANCE: f64 = 0.1;
/// What a move costs: a fixed part, which one replica too many outweighs, and a part by its size.
const COST_FIXED: f64 = 0.5;
const COST_BY_SIZE: f64 = 0.2;

/// Shares of a disk. One that is above the first sheds replicas until it is below the second.
const DISK_HIGH: f64 = 0.8;
const DISK_RELIEVED: f64 = 0.75;
/// A disk may be filled up to here without a need, and up to the last if there is one.
const DISK_ROOMY: f64 = 0.7;
const DISK_MAX: f64 = 0.95;
/// Disks that differ by less are equally full.
const DISK_TOLERANCE: f64 = 0.01;
const PASSES_MAX: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Open,
    /// Keeps its replicas, and takes none.
    Closed,
    /// Loses all its replicas.
    Draining,
}

pub(super) struct Node {
    pub(super) role: Role,
    /// Equal for the nodes of one rack.
    pub(super) rack: usize,
    /// How many more replicas it may hold.
    pub(super) room: usize,
    pub(super) disk: Option<DiskUse>,
}

/// What may change about a partition. Each allows what those before it do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Freedom {
    Nothing,
    /// Replicas leave draining nodes, and their count becomes the wanted one.
    Repair,
    /// The preferred leader changes, and replicas leave filling disks.
    Leader,
    Replicas,
}

pub(super) struct Partition {
    /// The partitions of one topic follow each other.
    pub(super) topic: u32,
    /// Positions among the nodes, the preferred leader first.
    pub(super) replicas: Vec<usize>,
    pub(super) wanted: usize,
    pub(super) load: PartitionLoad,
    pub(super) freedom: Freedom,
    pub(super) is_changed: bool,
}

/// The nodes' loads, from their replicas or from their leaders.
struct Loads {
    is_of_leaders: bool,
    /// Bytes and traffic.
    units: [f64; 2],
    of_average_node: [f64; 2],
    sizes: Vec<[f64; 2]>,
    counts: Vec<f64>,
    topic_counts: FxHashMap<(u32, usize), f64>,
}

impl Loads {
    async fn of(search: &Search<impl AsyncFn()>, is_of_leaders: bool) -> Self {
        let (nodes, partitions) = (&search.nodes, &search.partitions);
        let mut loads = Self {
            is_of_leaders,
            units: [1.0; 2],
            of_average_node: [0.0; 2],
            sizes: vec![[0.0; 2]; nodes.len()],
            counts: vec![0.0; nodes.len()],
            topic_counts: FxHashMap::default(),
        };
        let mean = |kind: usize| {
            partitions
                .iter()
                .map(|it| loads.size(it)[kind])
                .sum::<f64>()
                / partitions.len().max(1) as f64
        };
        loads.units = [mean(0).max(BYTES_UNIT_MIN), mean(1).max(TRAFFIC_UNIT_MIN)];
        for (step, partition) in partitions.iter().enumerate() {
            let counted = if is_of_leaders { 1 } else { usize::MAX };
            (partition.replicas.iter().take(counted))
                .for_each(|node| loads.add(partition, *node, 1.0));
            search.pause_at(step).await;
        }
        let open = nodes
            .iter()
            .filter(|it| it.role == Role::Open)
            .count()
            .max(1);
        loads.of_average_node =
            [0, 1].map(|kind| loads.sizes.iter().map(|it| it[kind]).sum::<f64>() / open as f64);
        loads
    }

    fn size(&self, Partition { load, .. }: &Partition) -> [f64; 2] {
        let [bytes, traffic] = match self.is_of_leaders {
            true => [0, load.produce_rate.saturating_add(load.fetch_rate)],
            false => [load.bytes, load.produce_rate],
        };
        [bytes as f64 / self.units[0], traffic as f64 / self.units[1]]
    }

    fn add(&mut self, partition: &Partition, node: usize, sign: f64) {
        let size = self.size(partition);
        (0..2).for_each(|kind| self.sizes[node][kind] += sign * size[kind]);
        self.counts[node] += sign;
        *self
            .topic_counts
            .entry((partition.topic, node))
            .or_default() += sign;
    }

    /// The node's load, in the ways in which `partition` adds to it.
    fn at(&self, partition: &Partition, node: usize) -> f64 {
        let (size, held) = (self.size(partition), self.sizes[node]);
        let of_topic = self
            .topic_counts
            .get(&(partition.topic, node))
            .unwrap_or(&0.0);
        self.counts[node] + TOPIC_WEIGHT * of_topic + size[0] * held[0] + size[1] * held[1]
    }

    /// By how much two nodes must differ in [`Self::at`] for a move to be worth it.
    fn threshold(&self, partition: &Partition) -> f64 {
        let ([bytes, traffic], average) = (self.size(partition), self.of_average_node);
        let tolerance =
            BYTES_TOLERANCE * bytes * average[0] + TRAFFIC_TOLERANCE * traffic * average[1];
        1.0 + TOPIC_WEIGHT
            + COST_FIXED
            + (1.0 + COST_BY_SIZE) * (bytes * bytes + traffic * traffic)
            + tolerance
    }
}

pub(super) struct Search<P> {
    pub(super) nodes: Vec<Node>,
    pub(super) partitions: Vec<Partition>,
    /// How many more partitions may get other replicas.
    pub(super) changes_left: usize,
    /// Lets other tasks run.
    pub(super) pause: P,
}

impl<P: AsyncFn()> Search<P> {
    pub(super) async fn pause_at(&self, step: usize) {
        if (step + 1).is_multiple_of(PARTITIONS_PER_YIELD) {
            (self.pause)().await;
        }
    }

    /// Mixes the topics, so that a new node gets its share of each.
    fn interleaved(&self, freedom: Freedom) -> Vec<usize> {
        const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
        let topics = self.partitions.chunk_by(|a, b| a.topic == b.topic);
        let places = topics.flat_map(|all| {
            let offset = (f64::from(all[0].topic) * GOLDEN_RATIO).fract();
            (0..all.len()).map(move |index| (index as f64 + offset) / all.len() as f64)
        });
        let mut order = Vec::from_iter(
            places
                .zip(0..)
                .filter(|(_, at): &(f64, usize)| self.partitions[*at].freedom >= freedom),
        );
        order.sort_by(|a, b| a.0.total_cmp(&b.0));
        order.into_iter().map(|(_, at)| at).collect()
    }

    /// The share of its disk that a node would use with `more` bytes.
    fn disk_share(&self, node: usize, more: u64) -> f64 {
        (self.nodes[node].disk).map_or(0.0, |it| {
            it.used_bytes.saturating_add(more) as f64 / it.total_bytes.max(1) as f64
        })
    }

    /// How many replicas, apart from one on `except`, are in the rack of `node`.
    fn rack_mates(&self, partition: &Partition, node: usize, except: Option<usize>) -> usize {
        let others = partition.replicas.iter().filter(|it| Some(**it) != except);
        others
            .filter(|it| self.nodes[**it].rack == self.nodes[node].rack)
            .count()
    }

    /// The best node for the replica on `from`, or for one more.
    fn destination(
        &self,
        loads: &Loads,
        at: usize,
        from: Option<usize>,
        disk_max: f64,
    ) -> Option<usize> {
        let partition = &self.partitions[at];
        let share = |node| self.disk_share(node, partition.load.bytes);
        let open = (0..self.nodes.len()).filter(|node| {
            let Node { role, room, .. } = self.nodes[*node];
            role == Role::Open
                && room > 0
                && !partition.replicas.contains(node)
                && share(*node) <= disk_max
        });
        let ranked = open.map(|node| {
            (
                (
                    self.rack_mates(partition, node, from),
                    share(node) > DISK_HIGH,
                ),
                loads.at(partition, node),
                node,
            )
        });
        ranked
            .min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
            .map(|it| it.2)
    }

    fn may_change(&self, at: usize) -> bool {
        self.changes_left > 0 || self.partitions[at].is_changed
    }

    /// Without `from` it adds a replica, and without `to` it removes one.
    fn shift(&mut self, loads: &mut Loads, at: usize, from: Option<usize>, to: Option<usize>) {
        let partition = &mut self.partitions[at];
        for (node, sign) in [(from, -1), (to, 1)] {
            let Some(node) = node else { continue };
            loads.add(partition, node, sign as f64);
            let Node { room, disk, .. } = &mut self.nodes[node];
            // The room that a replica leaves is free only once it has moved.
            *room -= usize::from(sign > 0);
            if let Some(disk) = disk {
                disk.used_bytes = disk
                    .used_bytes
                    .saturating_add_signed(sign * partition.load.bytes as i64);
            }
        }
        let replicas = &mut partition.replicas;
        let slot = replicas.iter().position(|it| Some(*it) == from);
        replicas.splice(
            slot.map_or(replicas.len()..replicas.len(), |it| it..it + 1),
            to,
        );
        self.changes_left -= usize::from(!std::mem::replace(&mut partition.is_changed, true));
    }

    /// Leaves a partition as it is where no node can take a replica.
    pub(super) async fn repair(&mut self) {
        let loads = &mut Loads::of(self, false).await;
        for (step, at) in self.interleaved(Freedom::Repair).into_iter().enumerate() {
            self.pause_at(step).await;
            while self.may_change(at)
                && let Some((from, to)) = self.next_repair(loads, at)
            {
                self.shift(loads, at, from, to);
            }
        }
    }

    fn next_repair(&self, loads: &Loads, at: usize) -> Option<(Option<usize>, Option<usize>)> {
        let partition = &self.partitions[at];
        let replicas = partition.replicas.iter().copied();
        if replicas.len() > partition.wanted {
            let rank = |node: usize| {
                (
                    self.nodes[node].role != Role::Open,
                    self.rack_mates(partition, node, None),
                )
            };
            let worst = replicas.max_by(|a, b| {
                rank(*a)
                    .cmp(&rank(*b))
                    .then(loads.at(partition, *a).total_cmp(&loads.at(partition, *b)))
            });
            return Some((worst, None));
        }
        let from = replicas
            .clone()
            .find(|it| self.nodes[*it].role == Role::Draining);
        (from.is_some() || replicas.len() < partition.wanted).then_some(())?;
        Some((from, Some(self.destination(loads, at, from, DISK_MAX)?)))
    }

    /// Takes the largest replicas off the disks that are filling, if others have room.
    pub(super) async fn relieve_disks(&mut self) {
        let filling = Vec::from_iter(
            (0..self.nodes.len()).filter(|node| self.disk_share(*node, 0) > DISK_HIGH),
        );
        if filling.is_empty() {
            return;
        }
        let (loads, mut order) = (
            &mut Loads::of(self, false).await,
            self.interleaved(Freedom::Leader),
        );
        order.retain(|at| self.partitions[*at].load.bytes > 0);
        order.sort_by_key(|at| std::cmp::Reverse(self.partitions[*at].load.bytes));
        for (step, at) in order.into_iter().enumerate() {
            self.pause_at(step).await;
            for &from in &filling {
                let partition = &self.partitions[at];
                let rack_mates = |node| self.rack_mates(partition, node, Some(from));
                if partition.replicas.contains(&from)
                    && self.may_change(at)
                    && self.disk_share(from, 0) > DISK_RELIEVED
                    && let Some(to) = self.destination(loads, at, Some(from), DISK_ROOMY)
                    && rack_mates(to) <= rack_mates(from)
                {
                    self.shift(loads, at, Some(from), Some(to));
                }
            }
        }
    }

    pub(super) async fn spread_replicas(&mut self) {
        let (loads, order) = (
            &mut Loads::of(self, false).await,
            self.interleaved(Freedom::Replicas),
        );
        for _ in 0..PASSES_MAX {
            let mut is_stable = true;
            for (step, &at) in order.iter().enumerate() {
                self.pause_at(step).await;
                if self.may_change(at)
                    && let Some((from, to)) = self.best_move(loads, at)
                {
                    self.shift(loads, at, Some(from), Some(to));
                    is_stable = false;
                }
            }
            if is_stable {
                return;
            }
        }
    }

    /// Of equal moves the last wins, which leaves the leader where it is.
    fn best_move(&self, loads: &Loads, at: usize) -> Option<(usize, usize)> {
        let partition = &self.partitions[at];
        let sources = partition
            .replicas
            .iter()
            .filter(|it| self.nodes[**it].role == Role::Open);
        let moves = sources.filter_map(|&from| {
            let disk_max = (self.disk_share(from, 0) + DISK_TOLERANCE).clamp(DISK_ROOMY, DISK_MAX);
            let to = self.destination(loads, at, Some(from), disk_max)?;
            let racks_gained = (self.rack_mates(partition, from, Some(from)))
                .checked_sub(self.rack_mates(partition, to, Some(from)))?;
            let gain = loads.at(partition, from) - loads.at(partition, to);
            (racks_gained > 0 || gain > loads.threshold(partition)).then_some((
                racks_gained,
                gain,
                (from, to),
            ))
        });
        moves
            .max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
            .map(|it| it.2)
    }

    /// Copies nothing, so it does not count against `changes_left`.
    pub(super) async fn spread_leaders(&mut self) {
        let (mut loads, order) = (
            Loads::of(self, true).await,
            self.interleaved(Freedom::Leader),
        );
        for _ in 0..PASSES_MAX {
            let mut is_stable = true;
            for (step, &at) in order.iter().enumerate() {
                self.pause_at(step).await;
                let (nodes, partition) = (&self.nodes, &mut self.partitions[at]);
                let open = (partition.replicas.iter().enumerate())
                    .filter(|(_, it)| nodes[**it].role == Role::Open);
                let best = open
                    .map(|(slot, node)| (slot, loads.at(partition, *node)))
                    .min_by(|a, b| a.1.total_cmp(&b.1));
                let leader = partition.replicas[0];
                if let Some((slot, load)) = best
                    && nodes[leader].role == Role::Open
                    && loads.at(partition, leader) - load > loads.threshold(partition)
                {
                    loads.add(partition, leader, -1.0);
                    loads.add(partition, partition.replicas[slot], 1.0);
                    partition.replicas.swap(0, slot);
                    is_stable = false;
                }
            }
            if is_stable {
                return;
            }
        }
    }
}
