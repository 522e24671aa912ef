//! What fetch sessions cost, and the limit on their memory.

use crate::support::{Broker, Code, Session, Setup, Topic, request, wait_until};

const PARTITIONS: i32 = 200;

/// Opens sessions until `is_full`.
fn crowd(broker: &Broker, topic: &Topic, is_full: impl Fn(&Session) -> bool) -> Vec<Session> {
    let mut sessions: Vec<Session> = Vec::new();
    while !sessions.last().is_some_and(&is_full) {
        assert!(sessions.len() < 100, "sessions have no limit");
        sessions.push(Session::open(broker.connect(), topic, PARTITIONS));
    }
    sessions
}

#[test]
fn a_fetch_of_quiet_partitions_troubles_no_other_shard() {
    let broker = Setup::new(4).start();
    let topic = broker.connect().create_topic(PARTITIONS, &[]);
    let mut session = Session::open(broker.connect(), &topic, PARTITIONS);
    let before = broker.metric_total("ringmill_mesh_messages_total");
    for _ in 0..100 {
        assert_eq!(
            session.counts(request::long_poll(&topic, []).with_max_wait_ms(1)),
            []
        );
    }
    // Timers and reading the metric take a few. Asking the other shards would take 600.
    assert!(broker.metric_total("ringmill_mesh_messages_total") - before < 200);
}

#[test]
fn without_room_a_client_is_served_in_full_until_another_leaves() {
    let broker = Setup::new(1).start();
    let topic = broker.connect().create_topic(PARTITIONS, &[]);
    let mut sessions = crowd(&broker, &topic, |last| last.id == 0);
    sessions.pop();
    for session in &mut sessions {
        assert_eq!(session.counts(request::fetch(&topic, [])), []);
    }
    sessions.pop();
    wait_until("the session has ended with its connection", || {
        broker.metric_total("ringmill_fetch_sessions") == sessions.len()
    });
    assert_ne!(Session::open(broker.connect(), &topic, PARTITIONS).id, 0);

    let overgrown = request::fetch(&topic, (0..10 * PARTITIONS).map(|index| (index, 0)));
    assert_eq!(
        sessions[0].call(overgrown),
        Err(Code::FetchSessionIdNotFound)
    );
}

#[test]
fn the_longest_idle_session_is_evicted_but_not_one_that_waits() {
    let broker = Setup::new(1).set("fetch.session.eviction.ms", 0).start();
    let mut producer = broker.connect();
    let topic = producer.create_topic(PARTITIONS, &[]);
    let mut waiting = Session::open(broker.connect(), &topic, PARTITIONS);
    waiting.send(request::long_poll(&topic, []));
    assert!(waiting.client.stays_silent());
    let mut sessions = crowd(&broker, &topic, |_| {
        broker.metric_total("ringmill_fetch_sessions_evicted_total") > 0
    });
    assert_eq!(
        sessions[0].call(request::fetch(&topic, [])),
        Err(Code::FetchSessionIdNotFound)
    );
    assert_eq!(sessions[1].counts(request::fetch(&topic, [])), []);
    producer.fill(&topic, 7, 1, 50);
    assert_eq!(waiting.receive_counts(), [(7, 1)]);
}
