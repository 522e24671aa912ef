use kafka_protocol::messages::{DescribeClusterRequest, FindCoordinatorRequest};

use super::*;
use crate::support::cluster::{Cluster, FOUNDERS};
use crate::support::http::reply_on;
use crate::support::{Process, request, wait_until};

#[test]
fn users_and_acls_hold_on_every_node_and_for_what_is_forwarded() {
    let mut cluster = Cluster::plan(with_logins(Setup::new(1)));
    cluster.start(&FOUNDERS);
    let first = cluster.nodes.remove(&1).unwrap().with_user("ann");
    first.administer("topic create t -p 3 -r 1");
    first.administer("acl add ann write --topic t");
    let (third, as_ann) = (&cluster.nodes[&3], basic("ann", &password("ann")));
    let status = |line: &str, body: &str| reply_on(third.http_send(line, &as_ann, body)).0;
    for partition in 0..3 {
        let record = format!(r#"{{"value": 1, "partition": {partition}}}"#);
        wait_until("she may write", || {
            status("POST /topics/t/produce", &record) == 200
        });
        assert_eq!(
            status(&format!("GET /topics/t/consume?partition={partition}"), ""),
            403
        );
    }
}

#[test]
fn a_node_without_the_secret_cannot_join() {
    let base = Setup::new(1).set("node.timeout.ms", 1000);
    let secret = |name: &str| {
        let file = base.parent_dir().join(name);
        fs::write(&file, name).unwrap();
        file.display().to_string()
    };
    let mut cluster = Cluster::plan(base.clone().set("cluster.secret.file", secret("right")));
    cluster.found_with_one_seed();
    cluster.start(&[1]);
    for (id, file) in [(2, secret("wrong")), (3, "auto".into())] {
        let failures = || cluster.nodes[&1].metric_total("ringmill_authentication_failures_total");
        let before = failures();
        let stranger = Process::spawn(cluster.setup(id).set("cluster.secret.file", file).command());
        wait_until("it is turned away", || failures() > before);
        wait_until("it says why", || {
            !stranger.lines_with("secret and TLS settings").is_empty()
        });
    }
    cluster.start(&[4]);
    cluster.until_all_see(&[1, 4]);
}

#[test]
fn each_listener_gives_its_clients_its_own_addresses() {
    let mut cluster = Cluster::plan(Setup::new(1));
    cluster.found_with_one_seed();
    for id in [1, 2] {
        let setup = (cluster.setup(id).set(
            "listeners",
            format!("Outside://{}.{id}:19094", cluster.subnet),
        ))
        .set(
            "advertised.listeners",
            format!("OUTSIDE://nat.example:1000{id}"),
        );
        cluster.nodes.insert(id, setup.start());
    }
    cluster.start(&[3]);
    cluster.until_all_see(&[1, 2, 3]);

    let mut outside = Client::connect(format!("{}.2:19094", cluster.subnet).parse().unwrap());
    let expected = ["nat.example:10001", "nat.example:10002"];
    let brokers = outside.call(&request::metadata(&[])).brokers;
    assert_eq!(
        Vec::from_iter(brokers.iter().map(|it| format!("{}:{}", it.host, it.port))),
        expected
    );
    let brokers = outside.call(&DescribeClusterRequest::default()).brokers;
    assert_eq!(
        Vec::from_iter(brokers.iter().map(|it| format!("{}:{}", it.host, it.port))),
        expected
    );
    let keys = (0..20).map(|it| text(&it.to_string())).collect();
    let finding = FindCoordinatorRequest::default().with_coordinator_keys(keys);
    wait_until("a coordinator is outside", || {
        let found = outside.call(&finding).coordinators;
        assert!(
            found
                .iter()
                .all(|it| it.error_code != 0 || &*it.host == "nat.example")
        );
        found.iter().any(|it| it.error_code == 0)
    });
    let inside = cluster.connect(2).call(&request::metadata(&[])).brokers;
    assert!(inside.iter().all(|it| it.port == 19092));
}

#[test]
fn a_secret_is_introduced_and_changed_one_node_at_a_time() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&FOUNDERS, &[]);
    let [first, second] = ["first", "second"].map(|name| {
        let file = cluster.base.parent_dir().join(name);
        fs::write(&file, name).unwrap();
        file.display().to_string()
    });
    for (secret, fallback) in [(&first, "none"), (&second, &first), (&second, "off")] {
        cluster.base = (cluster.base.clone().set("cluster.secret.file", secret))
            .set("cluster.secret.fallback.file", fallback);
        for id in FOUNDERS {
            cluster.stop(id);
            cluster.start(&[id]);
            cluster.until_in_sync(&topic, &FOUNDERS);
        }
    }
    let outdated = cluster.setup(4).set("cluster.secret.file", &first);
    let outdated = Process::spawn(outdated.command());
    wait_until("the old secret is refused", || {
        !outdated.lines_with("secret and TLS settings").is_empty()
    });
}
