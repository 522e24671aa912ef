use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, GroupId,
};

use super::*;
use crate::support::{batch, request, wait_until};

#[test]
fn prefixes_hosts_and_denials_outlast_a_kill() {
    let setup = with_logins(Setup::new(2));
    let broker = setup.start().with_user("ann").with_user("bob");
    for words in [
        "acl add * write,create --topic app- --prefix",
        "acl add ann all --topic app-secret --deny",
        "acl add bob write --topic app- --prefix --deny --host 127.0.0.1",
        "acl add ann write --topic app-log --deny --host 192.0.2.1",
    ] {
        broker.administer(words);
    }
    broker.kill();
    let broker = setup.start();
    let produce = |user, topic| broker.run_as(user, &format!("produce {topic}"), "line\n");
    produce("ann", "app-log").ok();
    for (user, topic) in [("ann", "app-secret"), ("ann", "other"), ("bob", "app-log")] {
        produce(user, topic).fails(1, "no ACL allows it");
    }
    assert_eq!(
        broker.administer("topic list").lines().count(),
        2,
        "only app-log is created"
    );
    assert_eq!(broker.administer("acl list bob").lines().count(), 2);
    broker.administer("acl delete bob write --topic app- --prefix --deny --host 127.0.0.1");
    produce("bob", "app-log").ok();
    broker
        .run_as("admin", "acl add ann read -t t --host example.com", "")
        .fails(1, "an IP address");
    broker
        .run_as("ann", "acl add ann all --cluster", "")
        .fails(1, "no ACL allows it");
}

#[test]
fn a_request_is_served_for_the_topics_that_are_allowed_and_no_other() {
    let broker = guarded_broker();
    let (mut admin, mut ann) = (broker.connect_as("admin"), broker.connect_as("ann"));
    let topics = ["hidden", "open"].map(|name| admin.create_named(name, 1, &[]).unwrap());
    admin.allow_only(&[(WRITE, TOPIC, "open")]);
    let [mut both, other] = topics
        .each_ref()
        .map(|it| request::produce(it, [(0, batch::counted(1))]));
    both.topic_data.extend(other.topic_data);
    let replies = ann.call(&both).responses;
    let codes = Vec::from_iter(
        replies
            .iter()
            .map(|it| it.partition_responses[0].error_code),
    );
    assert_eq!(codes, [Code::TopicAuthorizationFailed.code(), 0]);
    assert_eq!(topics.each_ref().map(|it| admin.end_offset(it, 0)), [0, 1]);
    // Whether a topic exists is no business of hers.
    assert_eq!(ann.describe("hidden").err(), ann.describe("missing").err());
}

#[test]
fn creating_a_topic_does_not_reveal_its_settings() {
    let broker = guarded_broker();
    broker
        .connect_as("admin")
        .allow_only(&[(CREATE, TOPIC, "t")]);
    let reply = broker
        .connect_as("ann")
        .call(&request::create_topic("t", 1, &[]));
    let it = &reply.topics[0];
    assert_eq!(
        (it.error_code, it.num_partitions, &it.configs),
        (0, -1, &None)
    );
    assert_eq!(
        it.topic_config_error_code,
        Code::TopicAuthorizationFailed.code()
    );
}

#[test]
fn a_fetch_session_ends_with_its_acl() {
    let broker = guarded_broker();
    let (mut admin, mut ann) = (broker.connect_as("admin"), broker.connect_as("ann"));
    let topic = admin.create_named("t", 1, &[]).unwrap();
    admin.allow_only(&[(READ, TOPIC, "t")]);
    let session = ann
        .call(&request::fetch(&topic, [(0, 0)]).with_session_epoch(0))
        .session_id;
    admin.allow_only(&[]);
    admin.fill(&topic, 0, 1, 50);
    let next = request::fetch(&topic, [])
        .with_session_id(session)
        .with_session_epoch(1);
    let partition = ann.fetch_with(&next).remove(0);
    assert_eq!(partition.error_code, Code::TopicAuthorizationFailed.code());
    assert!(partition.records.unwrap_or_default().is_empty());
}

#[test]
fn a_pattern_matches_only_the_topics_that_its_member_may_see() {
    let broker = guarded_broker();
    let (mut admin, mut ann) = (broker.connect_as("admin"), broker.connect_as("ann"));
    let [_, open] = ["t-hidden", "t-open"].map(|name| admin.create_named(name, 1, &[]).unwrap());
    admin.allow_only(&[(READ, TOPIC, "t-open"), (READ, GROUP, "g")]);
    let group = GroupId(text("g"));
    admin.await_coordinator(&group);
    let joining = (ConsumerGroupHeartbeatRequest::default().with_group_id(group))
        .with_member_id(text("member"))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_regex(Some(text("t-.*")))
        .with_topic_partitions(Some(Vec::new()));
    let mut assigned = Vec::new();
    wait_until("she has an assignment", || {
        let topics = ann
            .call(&joining)
            .assignment
            .into_iter()
            .flat_map(|it| it.topic_partitions);
        assigned = topics.map(|it| it.topic_id).collect();
        !assigned.is_empty()
    });
    assert_eq!(assigned, [open.id]);
}

#[test]
fn a_member_that_loses_a_topic_leaves_its_partitions_to_those_that_keep_it() {
    let broker = guarded_broker();
    let mut admin = broker.connect_as("admin");
    admin.create_named("t", 4, &[]).unwrap();
    admin.allow_only(&[(READ, TOPIC, "t"), (READ, GROUP, "g")]);
    let group = GroupId(text("g"));
    admin.await_coordinator(&group);
    let heartbeat = |user| {
        (ConsumerGroupHeartbeatRequest::default().with_group_id(group.clone()))
            .with_member_id(text(user))
    };
    let [_, epoch] = ["ann", "admin"].map(|user| {
        let joining = (heartbeat(user).with_rebalance_timeout_ms(60_000))
            .with_subscribed_topic_regex(Some(text("t.*")))
            .with_topic_partitions(Some(Vec::new()));
        broker.connect_as(user).call(&joining).member_epoch
    });
    let mut beat = heartbeat("admin").with_member_epoch(epoch);
    let mut await_targets = |admin: &mut Client, wanted: [usize; 2]| {
        wait_until("the targets are as wanted", || {
            beat.member_epoch = admin.call(&beat).member_epoch;
            let describe =
                ConsumerGroupDescribeRequest::default().with_group_ids(vec![group.clone()]);
            let members = admin.call(&describe).groups.remove(0).members;
            let targets = members
                .iter()
                .map(|it| &it.target_assignment.topic_partitions);
            targets
                .map(|it| it.iter().map(|it| it.partitions.len()).sum::<usize>())
                .eq(wanted)
        })
    };
    await_targets(&mut admin, [2, 2]);
    admin.allow_only(&[(READ, GROUP, "g")]);
    await_targets(&mut admin, [4, 0]);
}

#[test]
fn without_logins_there_are_no_acls() {
    let broker = Setup::new(1).start();
    let mut command = ringmill(&format!("acl add ann read -t t -b {}", broker.kafka));
    Running::new(&mut command).finish().fails(1, "--auth sasl");
    assert_eq!(
        broker.connect().log_in("ann", "x"),
        Err(Code::IllegalSaslState)
    );
}
