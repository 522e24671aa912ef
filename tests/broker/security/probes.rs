//! `/health/replicated` on a node that is behind: what it says, and to whom.

use std::net::TcpStream;
use std::thread;

use super::{basic, password, with_logins};
use crate::cli::runner::{Running, ringmill};
use crate::support::cluster::Cluster;
use crate::support::http::{open, reply_on};
use crate::support::wait_until;

const PROBE: &str = "GET /health/replicated";
const BEHIND: &str = "1 replica on this node is not in its ISR";

#[test]
fn a_restarted_node_is_not_replicated_until_it_is_back_in_its_isrs() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&[2, 3], &[("min.insync.replicas", "1")]);
    assert_eq!(cluster.nodes[&3].http_get("/health/replicated").0, 200);
    // Its own copy of the metadata still has it in the ISR.
    cluster.kill(3);
    cluster.until_in_sync(&topic, &[2]);
    cluster.leader(&topic).fill(&topic, 0, 3, 100);
    cluster.kill(2);

    let mut setup = cluster.setup(3);
    setup.http = format!("{}.3:18082", cluster.subnet);
    let address = setup.http.parse().unwrap();
    let starting = thread::spawn(move || setup.start());
    let ask = |headers: &str| {
        let request = format!("{PROBE} HTTP/1.0\r\n{headers}\r\n");
        reply_on(open(address, request.as_bytes()))
    };
    wait_until("it listens", || TcpStream::connect(address).is_ok());
    wait_until("it names the replica", || {
        let (status, body) = ask("");
        assert_eq!(status, 503, "{body}");
        body.contains(&format!("{BEHIND}: {}-0\"", topic.name))
    });
    cluster.nodes.insert(3, starting.join().unwrap());
    assert_eq!(cluster.nodes[&3].http_get("/health/ready").0, 200);
    assert_eq!(cluster.nodes[&1].http_get("/health/replicated").0, 200);
    let (_, for_other_site) = ask("Host: rebound.example\r\n");
    assert!(for_other_site.contains(&format!("{BEHIND}\"")));

    cluster.start(&[2]);
    wait_until("it has caught up", || ask("").0 == 200);
    assert_eq!(cluster.connect(3).partition(&topic).isr_nodes.len(), 2);
}

#[test]
fn only_a_user_who_may_describe_a_topic_is_told_its_name() {
    let mut cluster = Cluster::of_three();
    let topic = cluster.create_on(&[2, 3], &[("min.insync.replicas", "1")]);
    let mut command = ringmill(&format!("user set ann -b {}", cluster.nodes[&1].kafka));
    let mut setting = Running::new(&mut command);
    setting.feed(password("ann").as_bytes());
    setting.finish().ok();
    cluster.kill(3);
    cluster.until_in_sync(&topic, &[2]);
    cluster.kill(2);
    cluster.kill(1);
    cluster.base = with_logins(cluster.base.clone());
    cluster.start(&[1, 3]);

    let node = &cluster.nodes[&3];
    for (login, is_told) in [
        (String::new(), false),
        (basic("admin", "guess"), false),
        (basic("ann", &password("ann")), false),
        (basic("admin", &password("admin")), true),
    ] {
        let (status, body) = reply_on(node.http_send(PROBE, &login, ""));
        assert!(status == 503 && body.contains(BEHIND), "{body}");
        assert_eq!(body.contains(&topic.name), is_told, "{body}");
    }
}
