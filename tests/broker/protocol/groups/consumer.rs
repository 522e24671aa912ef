//! The consumer protocol (KIP-848), and moving between the two protocols.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;

use super::Scene;
use crate::support::group::{Consumer, commit, embedded, text};
use crate::support::request::{self, topic_name};
use crate::support::{Code, Topic, outcome};

impl Scene {
    fn consumer(&self) -> Consumer {
        Consumer::new(&self.group, &self.topic)
    }
}

#[test]
fn a_partition_passes_on_only_after_its_owner_releases_it() {
    let mut scene = Scene::new(4);
    let (mut first, mut second) = (scene.consumer(), scene.consumer());
    first.settle(&mut scene.client, 4);
    second.heartbeat(&mut scene.client).unwrap();
    first.await_assigned(&mut scene.client, 2);
    second.heartbeat(&mut scene.client).unwrap();
    assert_eq!(second.assigned, []);
    assert!(first.request.member_epoch < second.request.member_epoch);
    scene.await_state("consumer", "Reconciling");

    first.settle(&mut scene.client, 2);
    second.settle(&mut scene.client, 2);
    assert!(
        first
            .assigned
            .iter()
            .all(|it| !second.assigned.contains(it))
    );
    scene.await_state("consumer", "Stable");
    for version in 0..=1 {
        let request =
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![scene.group.clone()]);
        let group = scene.client.call_at(version, &request).groups.remove(0);
        assert_eq!((&*group.assignor_name, group.members.len()), ("uniform", 2));
        assert_eq!(group.group_epoch, first.request.member_epoch);
        for member in group.members {
            let topic = &member.assignment.topic_partitions[0];
            assert_eq!(
                (topic.topic_name.as_str(), topic.partitions.len()),
                (&*scene.topic.name, 2)
            );
            assert_eq!(member.member_type, if version == 0 { -1 } else { 1 });
        }
    }
    first.leave(&mut scene.client, -1);
    second.settle(&mut scene.client, 4);
}

#[test]
fn an_owner_that_does_not_release_in_time_is_fenced() {
    let mut scene = Scene::new(2);
    let (mut first, mut second) = (scene.consumer(), scene.consumer());
    first.request.rebalance_timeout_ms = 300;
    first.settle(&mut scene.client, 2);
    second.heartbeat(&mut scene.client).unwrap();
    first.await_assigned(&mut scene.client, 1);
    second.settle(&mut scene.client, 2);
    assert_eq!(
        first.heartbeat(&mut scene.client),
        Err(Code::UnknownMemberId)
    );
}

#[test]
fn epochs_guard_heartbeats_and_commits() {
    let mut scene = Scene::new(1);
    let mut member = scene.consumer();
    member.settle(&mut scene.client, 1);
    let (id, epoch) = (
        member.request.member_id.clone(),
        member.request.member_epoch,
    );
    for (id, epoch, expected) in [
        (id.clone(), epoch, Ok(())),
        (id, epoch + 1, Err(Code::StaleMemberEpoch)),
        (text("stranger"), epoch, Err(Code::UnknownMemberId)),
        (text(""), -1, Err(Code::UnknownMemberId)),
    ] {
        let request = commit(&scene.group, &scene.topic, 0, 1).with_member_id(id);
        assert_eq!(
            scene
                .client
                .commit(&request.with_generation_id_or_member_epoch(epoch)),
            expected
        );
    }
    member.request.member_epoch += 1;
    assert_eq!(
        member.heartbeat(&mut scene.client),
        Err(Code::FencedMemberEpoch)
    );
    member.request.group_id = scene.client.new_group();
    assert_eq!(
        member.heartbeat(&mut scene.client),
        Err(Code::GroupIdNotFound)
    );
}

#[test]
fn a_bad_heartbeat_is_refused_with_its_cause() {
    let mut scene = Scene::new(1);
    type Spoil = fn(&mut ConsumerGroupHeartbeatRequest);
    let cases: [(Spoil, _); 7] = [
        (|it| it.member_id = "".into(), Code::InvalidRequest),
        (|it| it.member_epoch = -2, Code::InvalidRequest),
        (|it| it.rebalance_timeout_ms = -1, Code::InvalidRequest),
        (|it| it.topic_partitions = None, Code::InvalidRequest),
        (|it| it.subscribed_topic_names = None, Code::InvalidRequest),
        (
            |it| it.server_assignor = Some("other".into()),
            Code::UnsupportedAssignor,
        ),
        (
            |it| it.subscribed_topic_regex = Some("a)|(b".into()),
            Code::InvalidRegularExpression,
        ),
    ];
    for (spoil, code) in cases {
        let mut request = scene.consumer().request;
        spoil(&mut request);
        let response = scene.client.call(&request);
        assert_eq!(outcome(response.error_code, ()), Err(code));
        assert!(response.error_message.is_some());
    }
    assert_eq!(scene.client.listed(&scene.group), None);
}

#[test]
fn version_0_is_given_its_member_id() {
    let mut scene = Scene::new(1);
    let request = scene.consumer().request.with_member_id("".into());
    let response = scene.client.call_at(0, &request);
    assert!(response.error_code == 0 && !response.member_id.unwrap().is_empty());
}

#[test]
fn a_pattern_follows_topics_as_they_come_grow_and_go() {
    let mut scene = Scene::new(1);
    let mut member = scene.consumer();
    member.request.subscribed_topic_names = None;
    member.request.subscribed_topic_regex = Some(format!("{}(-\\d)?", scene.topic.name).into());
    member.request.server_assignor = Some("range".into());
    let mut create = |suffix, count| -> Topic {
        let name = format!("{}{suffix}", scene.topic.name);
        scene.client.create_named(&name, count, &[]).unwrap()
    };
    create("-10", 7);
    let matching = create("-1", 2);
    member.settle(&mut scene.client, 3);
    scene.client.call(&request::create_partitions(&matching, 4));
    member.settle(&mut scene.client, 5);
    scene.client.delete_topic(&matching).unwrap();
    member.settle(&mut scene.client, 1);
}

#[test]
fn a_static_member_keeps_its_partitions_over_a_restart() {
    let mut scene = Scene::new(2);
    let (mut old, mut new) = (scene.consumer(), scene.consumer());
    old.request.instance_id = Some("instance".into());
    new.request.instance_id = Some("instance".into());
    old.settle(&mut scene.client, 2);
    let epoch = old.request.member_epoch;
    assert_eq!(
        new.heartbeat(&mut scene.client),
        Err(Code::UnreleasedInstanceId)
    );
    old.leave(&mut scene.client, -2);
    new.heartbeat(&mut scene.client).unwrap();
    assert_eq!(
        (new.request.member_epoch, &new.assigned),
        (epoch, &old.assigned)
    );
    old.request.member_epoch = epoch;
    assert_eq!(
        old.heartbeat(&mut scene.client),
        Err(Code::FencedInstanceId)
    );
}

#[test]
fn a_live_group_moves_to_the_new_protocol_and_back() {
    let mut scene = Scene::new(2);
    let all = (consumer_protocol_assignment::TopicPartition::default().with_partitions(vec![0, 1]))
        .with_topic(topic_name(&scene.topic.name));
    let all = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![all]);
    let mut classic = scene.classic().found(embedded(&all));
    classic.commit(&scene.topic, 5).unwrap();

    let mut consumer = scene.consumer();
    consumer.heartbeat(&mut scene.client).unwrap();
    assert_eq!(consumer.assigned, []);
    classic.await_rebalance();
    assert_eq!(classic.commit(&scene.topic, 6), Ok(()));
    assert_eq!(classic.join().unwrap().leader.as_str(), "");
    let bytes = classic.sync(&[]).unwrap();
    let assignment = ConsumerProtocolAssignment::decode(&mut bytes.slice(2..), 3).unwrap();
    consumer.settle(&mut scene.client, 1);
    assert_eq!(
        assignment.assigned_partitions[0].partitions,
        [1 - consumer.assigned[0].1]
    );
    scene.await_state("consumer", "Stable");

    consumer.leave(&mut scene.client, -1);
    classic.await_rebalance();
    assert_eq!(classic.join().unwrap().leader, classic.id());
    classic.sync(&[]).unwrap();
    scene.await_state("classic", "Stable");
    assert_eq!(
        scene
            .client
            .offsets(&scene.group)
            .into_values()
            .collect::<Vec<_>>(),
        [6]
    );
}

#[test]
fn a_group_of_other_than_consumers_stays_classic() {
    let mut scene = Scene::new(1);
    let mut worker = scene.classic();
    worker.join.protocol_type = "connect".into();
    let mut worker = worker.found("tasks");
    assert_eq!(
        scene.consumer().heartbeat(&mut scene.client),
        Err(Code::GroupIdNotFound)
    );
    assert_eq!(worker.heartbeat(), Ok(()));
}

#[test]
fn a_group_has_the_brokers_timeouts() {
    const GROUP_RESOURCE: i8 = 32;
    let mut scene = Scene::new(1);
    let setting = scene.client.setting(
        (GROUP_RESOURCE, &scene.group),
        "consumer.session.timeout.ms",
    );
    assert_eq!(setting.unwrap().value.as_deref(), Some("45000"));
}
