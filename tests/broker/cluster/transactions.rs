//! Transactions whose coordinator and partitions are on different nodes.

use crate::support::cluster::{Cluster, FOUNDERS};
use crate::support::transaction::Transactor;
use crate::support::wait_until;

#[test]
fn a_new_coordinator_finishes_what_was_decided() {
    let mut cluster = Cluster::of_three();
    let mut producer = Transactor::unknown(true);
    let first = producer.coordinator(&mut cluster.any());
    let others = Vec::from_iter(FOUNDERS.into_iter().filter(|node| *node != first));
    let (near, far) = (
        cluster.create_on(&[first, others[0], others[1]], &[]),
        cluster.create_on(&others[..1], &[]),
    );
    producer.init(&mut cluster.connect(first)).unwrap();
    for topic in [&near, &far] {
        producer
            .write(&mut cluster.leader(topic), topic, 0, "x")
            .unwrap();
    }

    // Its marker cannot be written.
    cluster.stop(others[0]);
    producer.end(&mut cluster.connect(first), true).unwrap();
    assert_eq!(cluster.connect(first).read_settled(&near, 0), ["x"]);
    producer.await_state(&mut cluster.connect(first), "PrepareCommit");
    cluster.kill(first);
    cluster.start(&others[..1]);

    assert_eq!(cluster.leader(&far).read_settled(&far, 0), ["x"]);
    let mut second = first;
    wait_until("another node coordinates", || {
        second = producer.coordinator(&mut cluster.any());
        second != first
    });
    producer.await_state(&mut cluster.connect(second), "CompleteCommit");
    producer
        .write(&mut cluster.leader(&near), &near, 0, "y")
        .unwrap();
    producer.end(&mut cluster.connect(second), false).unwrap();
    assert_eq!(cluster.leader(&near).read_settled(&near, 0), ["x"]);
}
