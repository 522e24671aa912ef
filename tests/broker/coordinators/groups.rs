//! Groups across restarts, and under our own settings and limits.

use std::sync::atomic::{AtomicI64, Ordering};
use std::thread;

use kafka_protocol::messages::{JoinGroupRequest, OffsetCommitRequest};

use crate::support::configs::{self, DELETE, SET};
use crate::support::group::{ClassicMember, Consumer, OFFSETS_VERSION, commit};
use crate::support::{Code, Setup, frame, outcome, request, wait_until};

#[test]
fn stable_groups_survive_a_kill_and_a_change_of_shards() {
    let mut setup = Setup::new(4);
    let mut broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(3, &[]);
    let groups = [client.new_group(), client.new_group()];
    let mut classic = ClassicMember::new(broker.connect(), &groups[0], &topic).found("all");
    let mut consumer = Consumer::new(&groups[1], &topic);
    consumer.settle(&mut client, 3);
    let epoch = consumer.request.member_epoch;
    for (shards, offset) in [1, 3, 2].into_iter().zip(1..) {
        classic.commit(&topic, offset).unwrap();
        broker.kill();
        setup.shards = shards;
        broker = setup.start();
        (client, classic.client) = (broker.connect(), broker.connect());
        groups
            .iter()
            .for_each(|group| client.await_coordinator(group));
        assert_eq!(
            client.offsets(&groups[0]),
            [((topic.name.clone(), 0), offset)].into()
        );
        assert_eq!(
            (classic.heartbeat(), classic.sync(&[])),
            (Ok(()), Ok("all".into()))
        );
        consumer.heartbeat(&mut client).unwrap();
        assert_eq!(
            (consumer.request.member_epoch, consumer.assigned.len()),
            (epoch, 3)
        );
    }
}

/// The offsets topic has tiny segments here, so kills also land in its compaction.
#[test]
fn no_acknowledged_commit_is_lost_in_a_kill() {
    let mut setup = (Setup::new(2).set("offsets.topic.num.partitions", 2))
        .set("offsets.topic.segment.bytes", 4096)
        .set("log.cleaner.backoff.ms", 1);
    let mut broker = setup.start();
    let topic = broker.connect().create_topic(1, &[]);
    let groups: Vec<_> = (0..4)
        .map(|_| (broker.connect().new_group(), AtomicI64::new(0)))
        .collect();
    for round in 0..10 {
        thread::scope(|scope| {
            for (group, acknowledged) in &groups {
                let (mut client, topic) = (broker.connect(), &topic);
                scope.spawn(move || {
                    for offset in acknowledged.load(Ordering::SeqCst) + 1.. {
                        let request =
                            client.encode(&commit(group, topic, 0, offset), OFFSETS_VERSION);
                        let sent = client.write(&frame(&request));
                        let Ok(reply) =
                            sent.and_then(|()| client.try_receive::<OffsetCommitRequest>())
                        else {
                            return;
                        };
                        assert_eq!(reply.topics[0].partitions[0].error_code, 0);
                        acknowledged.store(offset, Ordering::SeqCst);
                    }
                });
            }
            wait_until("commits have been compacted", || {
                broker.metric_total("ringmill_compactions_total") > round % 3
                    && groups.iter().all(|(_, it)| it.load(Ordering::SeqCst) > 0)
            });
            broker.kill();
        });
        setup.shards = 1 + round % 3;
        broker = setup.start();
        let mut client = broker.connect();
        for (group, acknowledged) in &groups {
            client.await_coordinator(group);
            let found = client.offsets(group)[&(topic.name.clone(), 0)];
            assert!((0..=1).contains(&(found - acknowledged.load(Ordering::SeqCst))));
        }
    }
}

#[test]
fn silent_members_time_out_after_a_restart_too() {
    let setup = Setup::new(2).set("group.min.session.timeout.ms", 1);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let groups = [client.new_group(), client.new_group()];
    let mut classic = ClassicMember::new(broker.connect(), &groups[0], &topic);
    classic.join.session_timeout_ms = 2_000;
    classic.found("all");
    Consumer::new(&groups[1], &topic).settle(&mut client, 1);
    broker.stop();
    let setup = setup.set("group.consumer.session.timeout.ms", 200);
    let broker = setup
        .set("group.consumer.heartbeat.interval.ms", 50)
        .start();
    broker.connect().await_state(&groups[0], "classic", "Empty");
    broker
        .connect()
        .await_state(&groups[1], "consumer", "Empty");
}

#[test]
fn expired_offsets_and_their_group_go() {
    let broker = Setup::new(1)
        .set("offsets.retention.check.interval.ms", 20)
        .start();
    let mut client = broker.connect();
    let (topic, group) = (client.create_topic(1, &[]), client.new_group());
    let request = commit(&group, &topic, 0, 1).with_retention_time_ms(100);
    assert_eq!(
        client.call_at(2, &request).topics[0].partitions[0].error_code,
        0
    );
    wait_until("the group is gone", || client.listed(&group).is_none());
    assert_eq!(broker.metric_total("ringmill_group_memory_bytes"), 0);
}

#[test]
fn a_stop_answers_the_members_that_wait() {
    let broker = Setup::new(2).start();
    let mut client = broker.connect();
    let (topic, group) = (client.create_topic(1, &[]), client.new_group());
    let mut first = ClassicMember::new(broker.connect(), &group, &topic).found("all");
    let mut second = ClassicMember::new(broker.connect(), &group, &topic);
    second.start_join();
    first.await_rebalance();
    broker.stop();
    assert_eq!(second.finish_join().err(), Some(Code::NotCoordinator));
}

#[test]
fn groups_and_their_members_have_limits() {
    let setup = Setup::new(1)
        .set("group.max.size", 1)
        .set("group.consumer.max.size", 1);
    let broker = setup.set("group.member.metadata.max.bytes", 1024).start();
    let mut client = broker.connect();
    let (topic, group) = (client.create_topic(1, &[]), client.new_group());
    let mut member = ClassicMember::new(broker.connect(), &group, &topic);
    let (plain, mut wordy) = (member.join.clone(), member.join.clone());
    let mut join = |request: &JoinGroupRequest| outcome(client.call(request).error_code, ());
    wordy.protocols[0].metadata = vec![0; 1025].into();
    assert_eq!(join(&wordy), Err(Code::MessageTooLarge));
    member.join().unwrap();
    assert_eq!(
        member.sync(&[(member.id(), vec![0; 1025].into())]),
        Err(Code::MessageTooLarge)
    );
    for what in ["a subscription", "an assignment"] {
        broker.wait_for_line(&format!(
            "{what} of over 1024 bytes (group.member.metadata.max.bytes)"
        ));
    }
    let _member = member.found("all");
    assert_eq!(join(&plain), Err(Code::GroupMaxSizeReached));

    let group = client.new_group();
    Consumer::new(&group, &topic).settle(&mut client, 1);
    assert_eq!(
        Consumer::new(&group, &topic).heartbeat(&mut client),
        Err(Code::GroupMaxSizeReached)
    );
}

#[test]
fn groups_spread_over_the_shards() {
    let broker = Setup::new(4).start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    client.new_group();
    for number in 0..400 {
        let group = kafka_protocol::messages::GroupId(format!("group-{number}").into());
        client.commit(&commit(&group, &topic, 0, 1)).unwrap();
    }
    let counts = broker.metric("ringmill_groups");
    assert!(
        counts.iter().all(|count| (80..=120).contains(count)),
        "{counts:?}"
    );
}

#[test]
fn the_offsets_topic_cannot_be_changed_in_a_way_that_loses_groups() {
    let broker = Setup::new(1).set("durability", "written").start();
    let mut client = broker.connect();
    client.new_group();
    let topic = client.topic("__consumer_offsets");
    assert_eq!(
        client.delete_topic(&topic),
        Err(Code::InvalidTopicException)
    );
    let grown = client
        .call(&request::create_partitions(&topic, 100))
        .results
        .remove(0);
    assert_eq!(
        outcome(grown.error_code, ()),
        Err(Code::InvalidTopicException)
    );
    for edit in [
        (SET, "cleanup.policy", "delete"),
        (DELETE, "durability", ""),
    ] {
        let (code, message) = client
            .try_edit(&configs::edit(topic.resource(), &[edit]))
            .unwrap_err();
        assert!(
            code == Code::InvalidConfig && message.contains(edit.1),
            "{message}"
        );
    }
    client.edit(topic.resource(), &[(SET, "segment.bytes", "1000000")]);
}

#[test]
fn a_topic_named_much_like_the_coordinators_own_does_not_keep_it_out() {
    let broker = Setup::new(1).start();
    let mut client = broker.connect();
    client.create_named("__consumer.offsets", 1, &[]).unwrap();
    client.new_group();
    assert!(client.describe("__consumer_offsets").unwrap().is_internal);
}
