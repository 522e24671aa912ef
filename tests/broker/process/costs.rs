//! What a request costs, in counts that are the same on any machine.

use crate::support::{Batch, Broker, Client, Setup, Topic, request};

const REQUESTS_PER_ROUND: usize = 100;

fn allocations_in(broker: &Broker, work: impl FnOnce()) -> usize {
    let count = || broker.metric_total("ringmill_allocations_total");
    let (first, before) = (count(), count());
    work();
    let of_one_scrape = before - first;
    (count() - before).saturating_sub(of_one_scrape)
}

/// Each partition is on a shard of its own, so half of the requests cross the mesh.
fn two_shards() -> (Setup, Broker, Client, Topic) {
    let setup = Setup::new(2).set("shard.balance.interval.ms", "off");
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(2, &[]);
    (setup, broker, client, topic)
}

#[test]
fn a_steady_produce_request_allocates_nothing() {
    const ROUNDS: usize = 200;
    let (_setup, broker, mut client, topic) = two_shards();
    let batch = Batch::counted(1).encode();
    let mut produce = |rounds| {
        for _ in 0..rounds {
            for number in 0..REQUESTS_PER_ROUND as i32 {
                client.send(&request::produce(&topic, [(number % 2, batch.clone())]));
            }
            for _ in 0..REQUESTS_PER_ROUND {
                client.receive_offset().unwrap();
            }
        }
    };
    produce(20);
    let writes = || broker.metric_total("ringmill_journal_writes_total");
    let writes_before = writes();
    let allocations = allocations_in(&broker, || produce(ROUNDS));
    // A write to the disk makes three, and so does a write of zeros ahead of it.
    let rest = allocations.saturating_sub(5 * (writes() - writes_before));
    let requests = ROUNDS * REQUESTS_PER_ROUND;
    assert!(
        allocations > 0 && rest < requests / 4,
        "{rest} for {requests} requests"
    );
}

#[test]
fn a_fetch_allocates_a_fixed_number_of_times_however_many_batches_it_takes() {
    const FETCHES: usize = 500;
    let (_setup, broker, mut client, topic) = two_shards();
    for partition in 0..2 {
        client.fill(&topic, partition, 200, 50);
    }
    let fetch = request::fetch(&topic, [(0, 0), (1, 0)]);
    let fetch_all = || (0..FETCHES).for_each(|_| assert_eq!(client.fetch_with(&fetch).len(), 2));
    let for_each = allocations_in(&broker, fetch_all) / FETCHES;
    assert!(for_each <= 32, "{for_each}");
}

#[test]
fn every_shard_accepts_connections() {
    let setup = Setup::new(3);
    let broker = setup.start();
    // The kernel picks by a hash, which misses a shard once in 10^17 runs.
    (0..100).for_each(|_| broker.connect().ping());
    let accepted = broker.metric("ringmill_connections_accepted_total");
    assert_eq!(accepted.iter().sum::<usize>(), 100);
    assert!(!accepted.contains(&0), "{accepted:?}");
}
