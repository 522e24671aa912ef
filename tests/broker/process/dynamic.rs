//! What can be altered on a running broker, other than topic defaults.

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;

use crate::support::configs::{CLUSTER, DELETE, SET, edit, source};
use crate::support::request::{BROKER_RESOURCE, text, topic_name};
use crate::support::{Client, Code, Setup, request};

const LOGGERS: (i8, &str) = (8, "1");
const GROUP: i8 = 32;

fn is_served(client: &mut Client) -> bool {
    client.try_send(&request::api_versions()).is_ok() && !client.is_closed()
}

#[test]
fn limits_on_connections_apply_at_once_and_after_a_restart() {
    let setup = Setup::new(2).set("max.connections", 1);
    let broker = setup.start();
    let mut admin = broker.connect();
    admin.ping();
    assert!(!is_served(&mut broker.connect()));
    admin.edit(CLUSTER, &[(SET, "max.connections", "100")]);
    let mut second = broker.connect();
    assert!(is_served(&mut second));

    let own = (BROKER_RESOURCE, "1");
    admin.edit(
        own,
        &[(SET, "max.connections.per.ip.overrides", "127.0.0.1:2")],
    );
    assert!(!is_served(&mut broker.connect()));
    assert_eq!(
        admin
            .try_edit(&edit(own, &[(SET, "max.connections", "0")]))
            .unwrap_err()
            .0,
        Code::InvalidConfig
    );
    broker.kill();

    let broker = setup.start();
    let mut clients = [(); 2].map(|()| {
        let mut client = broker.connect();
        client.ping();
        client
    });
    assert!(!is_served(&mut broker.connect()));
    clients[0].expect_setting(own, "max.connections", "100", source::CLUSTER);
}

#[test]
fn connections_beyond_the_creation_rate_wait() {
    let broker = Setup::new(2).start();
    broker
        .connect()
        .edit(CLUSTER, &[(SET, "max.connection.creation.rate", "20")]);
    let began = std::time::Instant::now();
    (0..30).for_each(|_| broker.connect().ping());
    assert!(began.elapsed().as_millis() >= 490);
}

#[test]
fn a_module_logs_more_until_its_level_is_deleted() {
    let broker = crate::security::with_logins(Setup::new(1))
        .start()
        .with_user("ann");
    let (mut admin, mut ann) = (broker.connect_as("admin"), broker.connect_as("ann"));
    let mut be_denied = |name| assert!(ann.describe(name).is_err());
    be_denied("before");
    admin.edit(LOGGERS, &[(SET, "ringmill::kafka", "debug")]);
    admin.expect_setting(LOGGERS, "ringmill::kafka", "DEBUG", 6);
    be_denied("during");
    admin.edit(LOGGERS, &[(DELETE, "ringmill::kafka", "")]);
    be_denied("after");
    for bad in [
        (SET, "kafka.server", "INFO"),
        (SET, "root", "LOUD"),
        (DELETE, "root", ""),
    ] {
        assert_eq!(
            admin.try_edit(&edit(LOGGERS, &[bad])).unwrap_err().0,
            Code::InvalidConfig
        );
    }
    let log = broker.stop();
    assert_eq!(
        ["\"before\"", "\"during\"", "\"after\""].map(|it| log.contains(it)),
        [false, true, false]
    );
}

#[test]
fn a_group_has_timeouts_of_its_own_within_the_brokers_bounds() {
    let setup = Setup::new(2);
    let broker = setup.start();
    let (mut client, key) = (broker.connect(), "consumer.heartbeat.interval.ms");
    client.edit((GROUP, "slow"), &[(SET, key, "9000")]);
    let (_, why) = client
        .try_edit(&edit((GROUP, "slow"), &[(SET, key, "1")]))
        .unwrap_err();
    assert!(
        why.contains("group.consumer.min.heartbeat.interval.ms"),
        "{why}"
    );
    broker.kill();

    let broker = setup.start();
    let mut client = broker.connect();
    client.expect_setting((GROUP, "slow"), key, "9000", 8);
    for (group, interval_ms) in [("slow", 9000), ("other", 5000)] {
        client.await_coordinator(&text(group).into());
        let join = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text("member"))
            .with_rebalance_timeout_ms(1000)
            .with_topic_partitions(Some(Vec::new()))
            .with_subscribed_topic_names(Some(vec![topic_name("t")]));
        assert_eq!(client.call(&join).heartbeat_interval_ms, interval_ms);
    }
}

#[test]
fn tools_find_the_values_in_effect_under_kafkas_names() {
    let setup = Setup::new(1).set("retention.ms", "3d");
    let broker = setup.start();
    let mut client = broker.connect();
    for (key, expected) in [
        ("log.dirs", setup.data_dir.to_str().unwrap()),
        ("listeners", "PLAINTEXT://127.0.0.1:0"),
        (
            "advertised.listeners",
            &format!("PLAINTEXT://{}", broker.kafka),
        ),
        ("log.retention.hours", "72"),
        ("offsets.topic.replication.factor", "3"),
        ("offsets.topic.num.partitions", "50"),
        ("min.insync.replicas", "1"),
    ] {
        let value = client.setting((BROKER_RESOURCE, "1"), key).unwrap().value;
        assert_eq!(value.as_deref(), Some(expected), "{key}");
    }
}
