//! Transactions, in the protocol from before KIP-890 and in that of it.

mod admin;
mod offsets;
mod refusals;

use crate::support::transaction::Transactor;
use crate::support::{Batch, Code, LATEST, Stored, Target, batch, request};

const PROTOCOLS: [bool; 2] = [false, true];

#[test]
fn committed_records_appear_together_and_aborted_ones_never() {
    let (_target, mut client) = Target::start();
    let client = &mut client;
    for is_new in PROTOCOLS {
        let (topic, mut producer) = (client.create_topic(4, &[]), Transactor::new(client, is_new));
        for (value, commits) in [("a", true), ("b", false), ("c", true), ("d", false)] {
            for partition in [0, 1, 2, 3, 0] {
                producer.write(client, &topic, partition, value).unwrap();
            }
            let before = (producer.producer_id, producer.epoch + i16::from(is_new));
            producer.end(client, commits).unwrap();
            assert_eq!((producer.producer_id, producer.epoch), before);
        }
        assert_eq!(client.read_settled(&topic, 0), ["a", "a", "c", "c"]);
        // From the middle of an aborted transaction.
        assert_eq!(client.read_committed(&topic, 0, 4), ["c", "c"]);
        for partition in 1..4 {
            assert_eq!(client.read_settled(&topic, partition), ["a", "c"]);
            assert_eq!(client.read_log(&topic, partition).len(), 8);
        }
    }
}

#[test]
fn an_open_transaction_holds_back_all_that_follows_it() {
    let (target, mut client) = Target::start();
    let client = &mut client;
    let (topic, now) = (client.create_topic(1, &[]), batch::now_ms());
    let [mut slow, mut quick] = PROTOCOLS.map(|is_new| Transactor::new(client, is_new));
    let plain = |value: &'static str, at| Batch::of([value.into()]).timestamps([at]).encode();
    client.produce(&topic, 0, &plain("first", now)).unwrap();
    slow.write(client, &topic, 0, "slow").unwrap();
    quick.write(client, &topic, 0, "quick").unwrap();
    quick.end(client, true).unwrap();
    quick.await_state(client, "CompleteCommit");
    client
        .produce(&topic, 0, &plain("last", now + 100_000))
        .unwrap();

    assert_eq!(client.read_committed(&topic, 0, 0), ["first"]);
    assert_eq!(
        (
            client.committed_offset_at(&topic, 0, LATEST),
            client.end_offset(&topic, 0)
        ),
        (1, 5)
    );
    assert_eq!(client.committed_offset_at(&topic, 0, now + 90_000), -1);
    let everything = client
        .fetch_with(&request::fetch(&topic, [(0, 0)]))
        .remove(0);
    assert_eq!(
        (
            everything.last_stable_offset,
            Stored::in_reply(&everything).unwrap().len()
        ),
        (1, 5)
    );

    let mut waiting = target.connect();
    waiting.send(&request::long_poll(&topic, [(0, 1)]).with_isolation_level(1));
    assert!(waiting.stays_silent());
    slow.end(client, true).unwrap();
    assert_eq!(
        Stored::in_reply(&waiting.receive_fetched()[0])
            .unwrap()
            .len(),
        5
    );
    assert_eq!(
        client.read_settled(&topic, 0),
        ["first", "slow", "quick", "last"]
    );
    assert_eq!(client.committed_offset_at(&topic, 0, now + 90_000), 4);
}

#[test]
fn every_version_ends_a_transaction_and_takes_a_repeat() {
    let (_target, mut client) = Target::start();
    let client = &mut client;
    let topic = client.create_topic(1, &[]);
    for version in 0..=5 {
        let mut producer = Transactor::unknown(version == 5);
        producer.init_at(client, version, false).unwrap();
        producer.add_at(client, version.min(3), &topic, 0).unwrap();
        producer
            .write_at(client, 3 + 2 * version, &topic, 0, "x")
            .unwrap();
        let mut repeater = producer.clone();
        producer.end_at(client, version, true).unwrap();
        let opposite = repeater.end_at(client, version, false);
        assert_eq!(opposite, Err(Code::InvalidTxnState));
        repeater.end_at(client, version, true).unwrap();
        assert_eq!(repeater.epoch, producer.epoch);
    }
    assert_eq!(client.read_settled(&topic, 0), ["x"; 6]);
}

#[test]
fn a_producer_raises_its_own_epoch_and_may_repeat_that() {
    let (_target, mut client) = Target::start();
    let mut producer = Transactor::new(&mut client, false);
    let (mut repeater, mut stale) = (producer.clone(), producer.clone());
    producer.init_at(&mut client, 4, true).unwrap();
    repeater.init_at(&mut client, 4, true).unwrap();
    assert_eq!((producer.epoch, repeater.epoch), (1, 1));
    producer.init_at(&mut client, 4, true).unwrap();
    assert_eq!(
        stale.init_at(&mut client, 4, true),
        Err(Code::ProducerFenced)
    );
    assert_eq!(
        stale.init_at(&mut client, 3, true),
        Err(Code::InvalidProducerEpoch)
    );
}
