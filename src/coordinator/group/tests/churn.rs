//! Members of both protocols come, go, stall and lose replies, while the coordinator restarts.

use std::time::Duration;

use fastrand::Rng;

use super::members::Member;
use super::{GROUP, World};
use crate::coordinator::StateMachine;
use crate::coordinator::group::GroupCoordinator;
use crate::coordinator::group::partitions::Partitions;

const SEEDS: u64 = 300;
const TOPICS: [&str; 3] = ["a", "b", "c"];
const SECOND: Duration = Duration::from_secs(1);

struct Churn {
    world: World,
    members: Vec<Member>,
    rng: Rng,
    /// Of every four new members.
    classic_share: u64,
}

impl Churn {
    fn some_topics(&mut self) -> Vec<String> {
        let chosen = TOPICS.iter().filter(|_| self.rng.u8(..4) > 0);
        chosen.map(|it| it.to_string()).collect()
    }

    fn add_member(&mut self) {
        let mut member = Member::default();
        member.is_classic = self.rng.u64(..4) < self.classic_share;
        member.topics = self.some_topics();
        if !member.is_classic {
            member.id = format!("{:x}", self.rng.u32(..));
            member.assignor = self.rng.bool().then(|| "range".to_owned());
            let instance = Some(format!("instance-{}", self.rng.u8(..3)));
            if self.members.iter().all(|it| it.instance != instance) && self.rng.bool() {
                member.instance = instance;
            }
        }
        self.members.push(member);
    }

    fn disturb(&mut self) {
        let chosen = self.rng.usize(..self.members.len().max(1));
        match self.rng.u8(..100) {
            _ if self.members.is_empty() => self.add_member(),
            0..4 if self.members.len() < 6 => self.add_member(),
            4..6 => self.members.swap_remove(chosen).leave(&mut self.world),
            6 => drop(self.members.swap_remove(chosen)),
            7 => {
                let topics = self.some_topics();
                self.members[chosen].subscribe(topics);
            }
            8 => {
                let name = TOPICS[self.rng.usize(..TOPICS.len())];
                let count = self
                    .world
                    .image
                    .topic_named(name)
                    .map_or(0, |it| it.partitions.len());
                self.world.set_topic(name, count + 1);
            }
            9 => self.restart(),
            10 => self.world.pass(SECOND * self.rng.u32(..50)),
            11..25 => self.world.pass(SECOND),
            _ => {
                let is_reply_lost = self.rng.u8(..20) == 0;
                self.members[chosen].step(&mut self.world, &mut self.rng, is_reply_lost);
            }
        }
    }

    /// A consumer group, or a settled classic one, comes back exactly as it was.
    fn restart(&mut self) {
        let describe = |it: &GroupCoordinator, env: &crate::coordinator::Env| {
            let classic = it
                .describe_classic(GROUP)
                .filter(|it| it.group_state == "Stable");
            (it.describe_consumers(GROUP, env.image), classic)
        };
        let before = self.world.run(|it, env| describe(it, env));
        self.world.restart();
        let after = self.world.run(|it, env| describe(it, env));
        assert_eq!(after.0, before.0);
        assert!(before.1.is_none() || after.1 == before.1);
    }

    /// What the members that the group knows of own. One that it has removed is fenced.
    fn owned_once(&self) -> Partitions {
        let coordinator = &self.world.coordinator;
        let classic = coordinator
            .describe_classic(GROUP)
            .unwrap_or_default()
            .members;
        let consumers = coordinator.describe_consumers(GROUP, &self.world.image);
        let known: Vec<_> = (classic.into_iter().map(|it| it.member_id))
            .chain(
                consumers
                    .unwrap_or_default()
                    .members
                    .into_iter()
                    .map(|it| it.member_id),
            )
            .collect();
        let mut owned = Partitions::new();
        for member in self.members.iter().filter(|it| known.contains(&it.id)) {
            for partition in &member.owned {
                assert!(owned.insert(*partition), "{partition:?} has two owners");
            }
        }
        owned
    }

    fn settle(&mut self) {
        // Classic clients watch the topics themselves, and join again when they change.
        for member in &mut self.members {
            member.subscribe(member.topics.clone());
        }
        if let Some(member) = self.members.first_mut() {
            member.subscribe([&member.topics[..], &["absent".to_owned()]].concat());
        }
        for _ in 0..200 {
            self.world.pass(SECOND);
            for member in &mut self.members {
                member.step(&mut self.world, &mut self.rng, false);
            }
            self.owned_once();
        }
        let topics = self.world.image.topics.values();
        let wanted = topics.filter(|topic| {
            self.members
                .iter()
                .any(|it| it.topics.contains(&topic.name))
        });
        let wanted =
            wanted.flat_map(|it| (0..it.partitions.len() as i32).map(|index| (it.id, index)));
        assert_eq!(self.owned_once(), wanted.collect());
        let state = self
            .world
            .coordinator
            .list()
            .next()
            .map(|it| it.group_state);
        assert!(
            self.members.is_empty() || state.as_deref() == Some("Stable"),
            "{state:?}"
        );
    }
}

#[test]
fn no_partition_has_two_owners_and_the_group_settles() {
    let seeds = std::env::var("SIM_SEEDS").map_or(SEEDS, |it| it.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut churn = Churn {
            world: World::new(seed, 1 << 20),
            members: Vec::new(),
            rng: Rng::with_seed(seed),
            classic_share: seed % 5,
        };
        churn.world.set_topic("a", 5);
        churn.world.set_topic("b", 2);
        for _ in 0..600 {
            churn.disturb();
            churn.owned_once();
        }
        churn.settle();

        // Once all have timed out, nothing is left, in memory or in the log.
        let mut world = churn.world;
        (0..3).for_each(|_| world.pass(SECOND * 100));
        world.run(GroupCoordinator::expire);
        assert_eq!(
            (world.budget.used(), world.coordinator.next_wakeup()),
            (0, None)
        );
        world.restart();
        assert_eq!(world.coordinator.groups.len(), 0);
    }
}
