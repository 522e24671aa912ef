use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use super::*;
use crate::support::{KIB, batch, request, wait_until};

#[test]
fn one_address_cannot_take_every_connection() {
    let broker = Setup::new(2).set("max.connections.per.ip", 3).start();
    let mut held = [(); 3].map(|()| broker.connect());
    held.iter_mut().for_each(Client::ping);
    assert!(broker.connect().is_closed());
    broker.wait_for_line("max.connections.per.ip");
    drop(held);
    wait_until("its places are free", || {
        let mut client = broker.connect();
        client.try_send(&request::api_versions()).is_ok() && !client.is_closed()
    });
}

#[test]
fn running_out_of_descriptors_is_survived() {
    let broker = Setup::new(2).start();
    let (mut reader, mut writer) = (broker.connect(), broker.connect());
    let topic = reader.create_topic(2, &[]);
    let sent = reader.fill(&topic, 0, 3, 300 * KIB);
    writer.ping();
    let maximum = getrlimit(Resource::Nofile).maximum;
    let allow = |current| {
        prlimit(
            Some(broker.pid()),
            Resource::Nofile,
            Rlimit { current, maximum },
        )
        .unwrap()
    };

    allow(Some(3));
    let mut late = broker.connect();
    broker.wait_for_line("cannot accept a connection");
    // Its segment has yet to be opened.
    let large = batch::sized(9, 300 * KIB);
    writer.send(&request::produce(&topic, [(1, large.clone())]));
    reader.assert_log(&topic, 0, &sent);
    assert!(writer.stays_silent());

    allow(maximum);
    assert_eq!(writer.receive_offset(), Ok(0));
    late.assert_log(&topic, 1, &[large]);
    assert!(!broker.stop().contains("ERROR"));
}

#[test]
fn segments_borrow_descriptors_until_connections_need_them() {
    const PARTITIONS: i32 = 300;
    // Of 600 descriptors, 378 are for connections and 126 for segments.
    let setup = Setup::new(1).set("journal.bypass.bytes", "4KiB");
    let broker = setup.start_under("-n 600");
    let open_segments = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap();
        let files = descriptors.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
        files
            .filter(|it| it.extension().is_some_and(|it| it == "log"))
            .count()
    };
    let mut client = broker.connect();
    let topic = client.create_topic(PARTITIONS, &[]);
    let batches = (0..PARTITIONS).map(|it| (it, batch::sized(1, 8 * KIB)));
    client.send(&request::produce(&topic, batches));
    assert_eq!(client.receive_offset(), Ok(0));
    assert_eq!(open_segments(), PARTITIONS as usize);

    let mut others = Vec::from_iter((1..378).map(|_| broker.connect()));
    others.iter_mut().for_each(Client::ping);
    assert!(open_segments() <= 126);
    assert!(!broker.stop().contains("cannot accept"));
}

#[test]
fn a_broker_without_spare_space_serves_consumers_and_no_producer() {
    let setup = Setup::new(1);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let sent = client.fill(&topic, 0, 3, 100);
    broker.kill();

    let broker = setup.set("disk.reserve.bytes", "100000TiB").start();
    let mut client = broker.connect();
    assert_eq!(
        client.produce(&topic, 0, &sent[0]),
        Err(Code::KafkaStorageError)
    );
    assert_eq!(
        client.create_named("new", 1, &[]).err(),
        Some(Code::KafkaStorageError)
    );
    assert_eq!(broker.metric_total("ringmill_disk_full"), 1);
    client.assert_log(&topic, 0, &sent);
    let group = client.new_group();
    assert_eq!(
        client.commit(&crate::support::group::commit(&group, &topic, 0, 3)),
        Ok(())
    );
    assert_eq!(client.delete_topic(&topic), Ok(()));
}
