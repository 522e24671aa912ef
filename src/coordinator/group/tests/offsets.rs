//! How long offsets last.

use std::time::Duration;

use fastrand::Rng;

use super::members::Member;
use super::{GROUP, World};
use crate::coordinator::StateMachine;
use crate::coordinator::group::GroupCoordinator;
use crate::wire::ErrorCode;
use crate::wire::messages::*;

const DAY: Duration = Duration::from_secs(86_400);

impl World {
    fn commit(&mut self, topic: &str, partitions: i32, retention_time_ms: i64) -> Vec<ErrorCode> {
        let partition = |partition_index| OffsetCommitRequestPartition {
            partition_index,
            committed_offset: 7,
            ..Default::default()
        };
        let request = OffsetCommitRequest {
            group_id: GROUP.to_owned(),
            retention_time_ms,
            topics: vec![OffsetCommitRequestTopic {
                name: topic.to_owned(),
                partitions: (0..partitions).map(partition).collect(),
                ..Default::default()
            }],
            ..Default::default()
        };
        self.run(|it, env| it.commit(env, &request, 4)).unwrap()
    }

    /// The topics that still have offsets after a restart and a check for expiry.
    fn topics_left(&mut self) -> Vec<String> {
        self.restart();
        self.run(GroupCoordinator::expire);
        let request = OffsetFetchRequestGroup {
            group_id: GROUP.to_owned(),
            ..Default::default()
        };
        let topics = self.coordinator.fetch_offsets(request, false).unwrap();
        topics.into_iter().map(|it| it.name).collect()
    }
}

fn with_topics(memory_bytes: usize) -> World {
    let mut world = World::new(1, memory_bytes);
    world.set_topic("a", 1000);
    world.set_topic("b", 1);
    world
}

#[test]
fn offsets_last_while_their_topic_is_wanted_and_a_week_longer() {
    for is_classic in [true, false] {
        let (mut world, mut rng) = (with_topics(1 << 20), Rng::with_seed(1));
        world.commit("a", 1, -1);
        world.commit("b", 1, -1);
        let mut member = Member::default();
        member.is_classic = is_classic;
        member.id = if is_classic { "" } else { "member" }.to_owned();
        member.topics = vec!["a".to_owned()];
        for _ in 0..10 {
            member.step(&mut world, &mut rng, false);
            world.pass(Duration::from_secs(1));
        }
        // No tick, so that the member's session outlasts the wait.
        world.elapsed += 8 * DAY;
        assert_eq!(world.topics_left(), ["a"]);
        member.leave(&mut world);
        world.pass(6 * DAY);
        assert_eq!(world.topics_left(), ["a"]);
        world.pass(DAY);
        assert!(world.topics_left().is_empty());
        assert_eq!(world.coordinator.groups.len(), 0);
    }
}

#[test]
fn an_old_client_chooses_its_own_retention() {
    let mut world = with_topics(1 << 20);
    world.commit("a", 1, 1000);
    world.commit("b", 1, 30 * DAY.as_millis() as i64);
    world.pass(8 * DAY);
    assert_eq!(world.topics_left(), ["b"]);
}

#[test]
fn offsets_do_not_pass_to_a_new_topic_of_the_same_name() {
    let mut world = with_topics(1 << 20);
    world.commit("a", 1, -1);
    world.commit("b", 1, -1);
    // As if the broker had stopped before it could delete them.
    world.set_topic("a", 0);
    world.set_topic("a", 1);
    assert_eq!(world.topics_left(), ["b"]);
}

#[test]
fn with_memory_used_up_only_known_offsets_can_be_committed() {
    let mut world = with_topics(128 << 10);
    let outcomes = world.commit("a", 1000, -1);
    let taken = outcomes
        .iter()
        .take_while(|it| **it == ErrorCode::NONE)
        .count();
    assert!((300..500).contains(&taken), "{taken}");
    assert!(
        outcomes[taken..]
            .iter()
            .all(|it| *it == ErrorCode::INVALID_COMMIT_OFFSET_SIZE)
    );
    assert_eq!(world.commit("a", 1000, -1), outcomes);

    // There is still room for a member, though not for a thousand partitions.
    let (mut member, mut rng) = (Member::default(), Rng::with_seed(1));
    member.id = "member".to_owned();
    for topics in [&["b"][..], &["a", "b"]] {
        member.subscribe(topics.iter().map(|it| it.to_string()).collect());
        (0..20).for_each(|_| member.step(&mut world, &mut rng, false));
        assert_eq!(member.owned.len(), 1);
    }
    member.leave(&mut world);
    world.run(|it, env| it.delete_group(env, GROUP)).unwrap();
    assert_eq!(world.budget.used(), 0);
}
