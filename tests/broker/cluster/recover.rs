//! `ringmill cluster recover`.

use std::fs;

use serde_json::Value;

use crate::cli::runner::{Cli, Ended, log, ringmill, run};
use crate::security::with_logins;
use crate::support::cluster::{Cluster, FOUNDERS};
use crate::support::group::commit;
use crate::support::{Code, Setup, Topic, request};

fn recover(setup: &Setup, flags: &str) -> Ended {
    run(ringmill(&format!("cluster recover {flags} --data-dir")).arg(&setup.data_dir))
}

fn status<'a>(report: &'a Value, topic: &Topic) -> &'a Value {
    let mut rows = report["partitions"].as_array().unwrap().iter();
    &rows
        .find(|it| it["partition"] == format!("{}-0", topic.name))
        .unwrap()["status"]
}

#[test]
fn one_directory_becomes_a_cluster_that_takes_writes_and_that_others_join() {
    let mut cluster = Cluster::of_three();
    let [whole, behind, elsewhere] =
        [&FOUNDERS[..], &[1, 2], &[1]].map(|it| cluster.create_on(it, &[]));
    let mut sent = cluster.connect(1).fill(&whole, 0, 5, 100);
    cluster.connect(1).fill(&elsewhere, 0, 5, 100);
    let old_id = cluster.any().call(&request::metadata(&[])).cluster_id;
    let old_producer = cluster.connect(1).new_producer_id();
    // A replica that it is given while the partition has no leader stays out of sync.
    cluster.kill(1);
    cluster.until_in_sync(&behind, &[2]);
    cluster.kill(2);
    cluster.start(&[1]);
    cluster.any().reassign(&behind, Some(&[1, 2, 3])).unwrap();
    cluster.until_all("it is a replica", |it| {
        it.partition(&behind).replica_nodes.len() == 3
    });
    recover(&cluster.setup(3), "--yes").fails(1, "locked");
    cluster.nodes.clear();

    let setup = cluster.setup(3);
    let metadata = fs::read(setup.data_dir.join("metadata")).unwrap();
    let report = recover(&setup, "--json").fails(1, "--yes").json();
    assert_eq!(fs::read(setup.data_dir.join("metadata")).unwrap(), metadata);
    assert_eq!(
        [&whole, &behind, &elsewhere].map(|it| status(&report, it)),
        ["whole", "may be short", "missing"]
    );
    recover(&setup, "--yes").ok();
    log("verify", &setup.data_dir).ok();

    let alone = cluster.setup_alone(3, 3).start();
    let mut client = alone.connect();
    assert_ne!(client.call(&request::metadata(&[])).cluster_id, old_id);
    assert!(client.new_producer_id() > old_producer + 1_000_000);
    sent.extend(client.fill(&whole, 0, 5, 100));
    client.fill(&elsewhere, 0, 1, 100);
    alone.stop();

    cluster.seeds = vec![3];
    cluster.start(&[3]);
    [1, 2]
        .iter()
        .for_each(|it| fs::remove_dir_all(cluster.setup(*it).data_dir).unwrap());
    cluster.start(&[1, 2]);
    cluster.until_quorum_is(&FOUNDERS, &[]);
    cluster.any().reassign(&whole, Some(&FOUNDERS)).unwrap();
    cluster.until_in_sync(&whole, &FOUNDERS);
    cluster.kill(3);
    cluster.leader(&whole).assert_log(&whole, 0, &sent);
}

#[test]
fn lost_or_old_metadata_is_rebuilt_from_the_logs() {
    for is_lost in [true, false] {
        let setup = Setup::new(2);
        setup.start().stop();
        let backup = setup.back_up();
        let broker = setup.start();
        let mut client = broker.connect();
        let (topic, group) = (client.create_topic(3, &[]), client.new_group());
        let mut sent = client.fill(&topic, 2, 5, 100);
        client.commit(&commit(&group, &topic, 2, 4)).unwrap();
        let old_producer = client.new_producer_id();
        broker.kill();
        match is_lost {
            true => fs::remove_file(setup.data_dir.join("metadata")).unwrap(),
            false => setup.restore(&backup, "metadata"),
        }
        setup.assert_refuses("ringmill cluster recover");
        assert!(recover(&setup, "--yes").ok().text().contains("ACLs"));

        let broker = setup.start();
        let mut client = broker.connect();
        assert_eq!(client.topic(&topic.name).id, topic.id);
        sent.extend(client.fill(&topic, 2, 5, 100));
        client.assert_log(&topic, 2, &sent);
        client.await_coordinator(&group);
        assert_eq!(client.offsets(&group)[&(topic.name.clone(), 2)], 4);
        assert!(client.new_producer_id() > old_producer);
        assert!(
            Cli(broker.kafka)
                .text(&format!("topic describe {}", topic.name))
                .contains("retention.ms")
        );
    }
}

#[test]
fn a_guarded_cluster_is_not_recovered_as_an_open_one() {
    let open = Setup::new(1);
    let guarded = with_logins(open.clone());
    let broker = guarded.start().with_user("ann");
    let topic = broker.connect_as("admin").create_topic(1, &[]);
    broker.stop();
    fs::remove_file(open.data_dir.join("metadata")).unwrap();
    recover(&open, "--yes").ok();
    open.assert_refuses("--auth sasl");
    let broker = guarded.start().with_user("ann");
    let described = broker.connect_as("ann").describe(&topic.name);
    assert_eq!(described.err(), Some(Code::TopicAuthorizationFailed));
}
