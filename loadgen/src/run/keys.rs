//! Keys, and the partitions that they belong to.
//!
//! A batch's partition is drawn first, by the weight of its keys, and each record's key is then
//! drawn from that partition's. So keys keep their distribution, and no record waits in a queue.

use ringmill::wire::partitioner::partition_for_key;

use crate::workload::{Keys, Workload};

pub const KEY_BYTES: usize = 8;
pub type Key = [u8; KEY_BYTES];

/// Items, each with the sum of the weights up to its own.
#[derive(Clone)]
struct WeightedChoice<T>(Vec<(f64, T)>);

impl<T: Copy> WeightedChoice<T> {
    fn total(&self) -> f64 {
        self.0.last().map_or(0.0, |(sum, _)| *sum)
    }

    fn add(&mut self, weight: f64, item: T) {
        self.0.push((self.total() + weight, item));
    }

    fn draw(&self) -> T {
        let share = fastrand::f64();
        let (point, guess) = (share * self.total(), (share * self.0.len() as f64) as usize);
        // With equal weights the guess is right, which saves a search through cold memory.
        let index = match self.0.get(guess.saturating_sub(1)..=guess) {
            Some([(before, _), (sum, _)]) if (*before..*sum).contains(&point) => guess,
            _ => self.0.partition_point(|(sum, _)| *sum <= point),
        };
        self.0[index.min(self.0.len() - 1)].1
    }
}

pub struct KeyTable {
    /// Only those that have a key.
    partitions: WeightedChoice<i32>,
    keys: Vec<WeightedChoice<Key>>,
}

impl KeyTable {
    pub fn new(workload: &Workload, partitions: usize) -> Option<Self> {
        let weight: fn(u32) -> f64 = match workload.keys {
            Keys::None => return None,
            Keys::Uniform => |_| 1.0,
            Keys::Zipf => |number| 1.0 / f64::from(number + 1),
        };
        let mut keys = vec![WeightedChoice(Vec::new()); partitions];
        for number in 0..workload.key_count {
            let key = Key::try_from(format!("{number:08}").as_bytes()).expect("at most 8 digits");
            keys[partition_for_key(&key, partitions)].add(weight(number), key);
        }
        let mut partitions = WeightedChoice(Vec::new());
        for (partition, keys) in (0..).zip(&keys).filter(|(_, keys)| !keys.0.is_empty()) {
            partitions.add(keys.total(), partition);
        }
        Some(Self { partitions, keys })
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.0.len()
    }

    pub fn draw_partition(&self) -> i32 {
        self.partitions.draw()
    }

    /// For a partition that was drawn.
    pub fn draw_key(&self, partition: i32) -> Key {
        self.keys[partition as usize].draw()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zipf_keys_keep_their_frequencies_and_their_partitions() {
        fastrand::seed(1);
        let table = KeyTable::new(&Workload::of("--keys zipf --key-count 4"), 3).unwrap();
        let mut counts = [0i32; 4];
        for _ in 0..25_000 {
            let partition = table.draw_partition();
            let key = table.draw_key(partition);
            assert_eq!(partition_for_key(&key, 3), partition as usize);
            counts[usize::from(key[7] - b'0')] += 1;
        }
        for (count, expected) in counts.into_iter().zip([12_000, 6_000, 4_000, 3_000]) {
            assert!((count - expected).abs() < 300, "{counts:?}");
        }
    }
}
