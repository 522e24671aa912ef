use std::sync::Arc;

use futures_util::FutureExt;

use super::*;
use crate::metadata::BrokerState;
use crate::metadata::record::Record;
use crate::wire::Uuid;

const GIB: u64 = 1 << 30;

#[derive(Default)]
struct Cluster {
    image: Image,
    usage: Usage,
}

impl Cluster {
    fn new(nodes: i32, racks: i32) -> Self {
        let mut cluster = Self::default();
        for id in 0..nodes {
            cluster.image.apply(&Record::BrokerSet(Broker {
                id: BrokerId(id),
                rack: Some((id % racks).to_string()),
                state: BrokerState::Active,
                partitions_max: 100_000,
                ..Broker::default()
            }));
        }
        cluster
    }

    fn add_topic(&mut self, partitions: impl IntoIterator<Item = Vec<i32>>) -> Vec<LogId> {
        let number = self.image.topics.len() as u128;
        let registration = |it: Vec<i32>| {
            PartitionRegistration::new(BrokerId::list_from_wire(&it), BrokerId::list_from_wire(&it))
        };
        let topic = Arc::new(Topic {
            id: Uuid(number.to_be_bytes()),
            name: format!("t{number}"),
            overrides: Default::default(),
            partitions: partitions.into_iter().map(registration).collect(),
        });
        self.image.apply(&Record::TopicSet(topic.clone()));
        topic.partitions().map(|it| it.0).collect()
    }

    /// Up to four topics, on the first three nodes.
    fn crowded(rng: &mut fastrand::Rng, nodes: i32, racks: i32) -> Self {
        let mut cluster = Self::new(nodes, racks);
        for _ in 0..rng.usize(1..=4) {
            let (count, mut replicas) = (rng.usize(1..=3), [0, 1, 2]);
            cluster.add_topic((0..rng.i32(1..20)).map(|_| {
                rng.shuffle(&mut replicas);
                replicas[..count].to_vec()
            }));
        }
        cluster
    }

    fn set_load(&mut self, id: LogId, bytes: u64, produce_rate: u64) {
        self.usage.partitions.insert(
            id,
            PartitionLoad {
                bytes,
                produce_rate,
                fetch_rate: 0,
            },
        );
    }

    fn carry_out(&mut self, moves: Vec<Move>) -> usize {
        for Move { id, to, .. } in &moves {
            assert_eq!(BTreeSet::from_iter(to).len(), to.len());
            self.image.apply(&Record::PartitionSet(
                *id,
                PartitionRegistration::new(to.clone(), to.clone()),
            ));
        }
        moves.len()
    }

    fn reach(&mut self, goal: Goal) -> Result<usize, ApiError> {
        let moves = plan_goal((&self.image, &self.usage), &goal, async || {})
            .now_or_never()
            .unwrap()?;
        Ok(self.carry_out(moves))
    }

    fn round(&mut self, dead: &[i32]) -> usize {
        let round = Round {
            dead: BrokerId::list_from_wire(dead).into_iter().collect(),
            relieves_disks: true,
            spreads_replicas: true,
            spreads_leaders: true,
            ..Round::default()
        };
        let moves = plan_round((&self.image, &self.usage), &round, async || {})
            .now_or_never()
            .unwrap();
        self.carry_out(moves)
    }

    fn counts(&self) -> Vec<usize> {
        self.image
            .brokers
            .keys()
            .map(|it| self.image.replicas_on(*it))
            .collect()
    }

    fn replicas(&self, id: LogId) -> Vec<i32> {
        BrokerId::list_to_wire(&self.image.partition(id).unwrap().replicas)
    }
}

#[test]
fn one_round_evens_the_counts_and_leaves_nothing_for_a_second() {
    for seed in 0..200 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let nodes = rng.i32(3..8);
        let mut cluster = Cluster::crowded(rng, nodes, 1);
        let total: usize = cluster.counts().iter().sum();
        cluster.round(&[]);
        let counts = cluster.counts();
        assert_eq!(counts.iter().sum::<usize>(), total);
        assert!(
            counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1,
            "seed {seed}"
        );
        assert_eq!(cluster.round(&[]), 0, "seed {seed}");
    }
}

#[test]
fn loads_that_waver_move_nothing_back() {
    for seed in 0..100 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut cluster = Cluster::crowded(rng, 5, 1);
        let ids = Vec::from_iter(cluster.image.partitions().map(|it| it.0));
        let usual = Vec::from_iter(ids.iter().map(|_| (rng.u64(..GIB), rng.u64(..4 << 20))));
        let mut layouts = Vec::new();
        let moved = (0..60).map(|_| {
            for (id, (bytes, rate)) in ids.iter().zip(&usual) {
                cluster.set_load(
                    *id,
                    bytes * rng.u64(97..104) / 100,
                    rate * rng.u64(95..106) / 100,
                );
            }
            let count = cluster.round(&[]);
            let layout = Vec::from_iter(ids.iter().map(|it| cluster.replicas(*it)));
            assert!(count == 0 || !layouts.contains(&layout), "seed {seed}");
            layouts.push(layout);
            count
        });
        // A move that is barely worth it may wait for any round, but is made only once.
        let restless = Vec::from_iter(moved)[20..]
            .iter()
            .filter(|it| **it > 0)
            .count();
        assert!(restless <= 4, "seed {seed}: {restless}");
    }
}

#[test]
fn a_new_node_gets_its_share_of_each_topic_by_the_fewest_copies() {
    let mut cluster = Cluster::new(4, 1);
    let topics = [400, 40, 4].map(|count| cluster.add_topic((0..count).map(|it| vec![it % 3])));
    assert_eq!((cluster.round(&[]), cluster.counts()), (111, vec![111; 4]));
    assert_eq!(
        topics.map(|ids| ids
            .iter()
            .filter(|id| cluster.replicas(**id) == [3])
            .count()),
        [100, 10, 1]
    );
}

#[test]
fn large_partitions_and_busy_ones_are_kept_apart() {
    for (bytes, rate) in [(50 * GIB, 0), (0, 50 << 20)] {
        let mut cluster = Cluster::new(2, 1);
        let ids = cluster.add_topic((0..8).map(|it| vec![it % 2]));
        assert_eq!(cluster.round(&[]), 0);
        [0, 2]
            .into_iter()
            .for_each(|it| cluster.set_load(ids[it], bytes, rate));
        cluster.round(&[]);
        assert_ne!(cluster.replicas(ids[0]), cluster.replicas(ids[2]));
        assert_eq!((cluster.counts(), cluster.round(&[])), (vec![4, 4], 0));
    }
}

#[test]
fn a_filling_disk_sheds_replicas_and_does_not_get_them_back() {
    let mut cluster = Cluster::new(3, 1);
    for id in cluster.add_topic((0..30).map(|it| vec![it % 3])) {
        cluster.set_load(id, 3 * GIB, 0);
    }
    let set_disks = |cluster: &mut Cluster, used: [u64; 3]| {
        let disk = |used: u64| DiskUse {
            used_bytes: used * GIB,
            total_bytes: 100 * GIB,
        };
        cluster.usage.disks = (0..).map(BrokerId).zip(used.map(disk)).collect();
    };
    set_disks(&mut cluster, [85, 85, 85]);
    assert_eq!(cluster.round(&[]), 0);
    set_disks(&mut cluster, [85, 30, 30]);
    cluster.round(&[]);
    assert_eq!(cluster.counts(), [6, 12, 12]);
    set_disks(&mut cluster, [73, 36, 36]);
    assert_eq!(cluster.round(&[]), 0);
}

#[test]
fn a_dead_node_is_emptied_but_for_what_was_assigned_by_hand() {
    let mut cluster = Cluster::new(4, 1);
    let ids = cluster.add_topic((0..8).map(|it| vec![it % 4, (it + 1) % 4]));
    let pinned = PartitionRegistration {
        is_pinned: true,
        ..cluster.image.partition(ids[0]).unwrap().clone()
    };
    cluster.image.apply(&Record::PartitionSet(ids[0], pinned));
    cluster.round(&[0]);
    assert_eq!(
        (cluster.counts(), cluster.replicas(ids[0])),
        (vec![1, 5, 5, 5], vec![0, 1])
    );
}

#[test]
fn a_node_takes_no_more_replicas_than_its_limit() {
    let mut cluster = Cluster::new(2, 1);
    cluster
        .image
        .brokers
        .get_mut(&BrokerId(1))
        .unwrap()
        .partitions_max = 3;
    cluster.add_topic(vec![vec![0]; 20]);
    cluster.round(&[]);
    assert_eq!(cluster.counts(), [17, 3]);
    assert!(
        cluster
            .reach(Goal::Drain {
                node: BrokerId(0),
                may_shrink: true
            })
            .is_err()
    );
}

#[test]
fn leaders_are_spread_without_copying_anything() {
    let mut cluster = Cluster::new(4, 1);
    let ids = cluster.add_topic(vec![vec![0, 1, 2]; 9]);
    cluster
        .reach(Goal::Rebalance {
            leaders_only: true,
            keeps_assigned: false,
        })
        .unwrap();
    let led = |node| {
        ids.iter()
            .filter(|id| cluster.replicas(**id)[0] == node)
            .count()
    };
    assert_eq!(
        ([0, 1, 2].map(led), cluster.counts()),
        ([3; 3], vec![9, 9, 9, 0])
    );
}

#[test]
fn replicas_stay_in_different_racks() {
    for seed in 0..200 {
        let mut cluster = Cluster::crowded(&mut fastrand::Rng::with_seed(seed), 6, 3);
        let check = |cluster: &Cluster| {
            for (_, it) in cluster.image.partitions() {
                assert_eq!(
                    BTreeSet::from_iter(it.replicas.iter().map(|it| it.0 % 3)).len(),
                    it.replicas.len(),
                    "seed {seed}"
                );
            }
        };
        cluster
            .reach(Goal::Drain {
                node: BrokerId(0),
                may_shrink: false,
            })
            .unwrap();
        assert_eq!(cluster.counts()[0], 0);
        check(&cluster);
        cluster.round(&[]);
        check(&cluster);
        for replicas in [3, 2] {
            cluster
                .reach(Goal::Resize {
                    topic: "t0".into(),
                    replicas,
                })
                .unwrap();
            assert_eq!(
                cluster
                    .image
                    .topic_named("t0")
                    .unwrap()
                    .replication_factor(),
                usize::from(replicas)
            );
            check(&cluster);
        }
    }
}
