//! SIGTERM and SIGINT stop the broker with status 0 and leave whole files.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rustix::process::Signal;

use crate::support::{KIB, MIB, Producer, Setup, Stored, request, wait_until};

#[test]
fn an_idle_broker_stops_and_its_ports_are_free_at_once() {
    let mut setup = Setup::new(2);
    // An address of its own, so that no other test can be given these ports in between.
    setup.listen = "127.0.0.77:0".into();
    setup.http = setup.listen.clone();
    for signal in [Signal::TERM, Signal::INT] {
        let broker = setup.start();
        let mut client = broker.connect();
        client.ping();
        (setup.listen, setup.http) = (broker.kafka.to_string(), broker.http.to_string());
        broker.stop_with(signal);
        assert!(client.is_closed());
    }
}

#[test]
fn waiting_and_stalled_clients_do_not_hold_up_a_stop() {
    let broker = Setup::new(2)
        .set("connections.max.stall.ms", 600_000)
        .start();
    let mut waiting = broker.connect();
    let topic = waiting.create_topic(2, &[]);
    waiting.fill(&topic, 0, 4, 250 * KIB);
    waiting.send(&request::long_poll(&topic, [(1, 0)]));
    let mut not_reading = broker.connect();
    for _ in 0..40 {
        not_reading.send(&request::fetch(&topic, [(0, 0)]));
    }
    let mut half_sent = broker.connect();
    half_sent.write(&[0, 0, 1, 0, 0]).unwrap();
    assert!(waiting.stays_silent());
    broker.stop();
}

fn stop_under_load(signal: Signal) {
    const PARTITIONS: i32 = 4;
    let setup = Setup::new(2);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(PARTITIONS, &[("segment.bytes", "1000000")]);
    let mut producers = [1, 2].map(|seed| Producer::new(&mut client, &topic, PARTITIONS, seed));
    let acknowledged = AtomicUsize::new(0);
    thread::scope(|scope| {
        let broker = broker;
        for producer in &mut producers {
            let (client, acknowledged) = (broker.connect(), &acknowledged);
            scope.spawn(move || producer.run_until_cut_off(client, acknowledged));
        }
        wait_until("the load is under way", || {
            acknowledged.load(Ordering::Relaxed) > 4 * MIB
        });
        broker.stop_with(signal);
    });

    // The segments alone hold everything, with nothing after their last batches.
    let on_disk = |partition| {
        let files = setup
            .segments(&topic, partition)
            .into_iter()
            .map(|path| fs::read(path).unwrap());
        let bytes = files.collect::<Vec<_>>().concat();
        let len = bytes.len();
        let batches = Stored::split(bytes.into());
        assert_eq!(
            batches.iter().map(|batch| batch.0.len()).sum::<usize>(),
            len
        );
        batches
    };
    let logs: Vec<_> = (0..PARTITIONS).map(on_disk).collect();
    for (partition, offset, sent) in producers.iter_mut().flat_map(Producer::take_acknowledged) {
        let stored = logs[partition as usize]
            .iter()
            .find(|batch| batch.base_offset() == offset);
        assert!(
            stored.is_some_and(|stored| stored.is(&sent)),
            "offset {offset} of {partition}"
        );
    }
    let broker = setup.start();
    for (partition, log) in (0..).zip(logs) {
        assert_eq!(broker.connect().read_log(&topic, partition), log);
    }
    assert!(!broker.stop().contains("torn tail"));
}

#[test]
fn sigterm_under_load_keeps_every_acknowledged_record() {
    stop_under_load(Signal::TERM);
}

#[test]
fn sigint_under_load_keeps_every_acknowledged_record() {
    stop_under_load(Signal::INT);
}
