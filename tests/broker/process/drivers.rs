//! Which I/O driver the broker takes, and what it does where the system allows less.

use std::fs;

use super::startup::{assert_refuses, launch, without_call};
use crate::support::{Broker, KIB, MIB, Process, Setup};

fn automatic(shards: usize) -> Setup {
    Setup::new(shards).set("io.driver", "auto")
}

fn assert_works_on_epoll(start: impl Fn() -> Broker, cause: &str) {
    let broker = start();
    assert!(broker.wait_for_line("I/O driver is epoll").contains(cause));
    let mut client = broker.connect();
    let topic = client.create_topic(2, &[]);
    let sent = [0, 1].map(|it| {
        [100, 300 * KIB]
            .map(|size| client.fill(&topic, it, 3, size))
            .concat()
    });
    broker.kill();
    let broker = start();
    (0..)
        .zip(&sent)
        .for_each(|(it, sent)| broker.connect().assert_log(&topic, it, sent));
    broker.stop();
}

/// As Docker's default profile does.
#[test]
fn with_io_uring_forbidden_it_takes_epoll_unless_told_otherwise() {
    let setup = automatic(2);
    for call in [
        libc::SYS_io_uring_setup,
        libc::SYS_io_uring_enter,
        libc::SYS_io_uring_register,
    ] {
        assert_works_on_epoll(
            || without_call(call, libc::EPERM, || setup.start()),
            "not permitted",
        );
    }
    let insisting = setup.set("io.driver", "io_uring");
    let process = without_call(libc::SYS_io_uring_setup, libc::EPERM, || launch(&insisting));
    assert_refuses(process, &["io_uring"], "seccomp");
}

#[test]
fn with_too_little_locked_memory_it_takes_epoll_unless_told_otherwise() {
    let setup = automatic(2);
    assert_works_on_epoll(|| setup.start_under("-l 64"), "memlock");
    let insisting = setup.set("io.driver", "io_uring").command_under("-l 64");
    assert_refuses(Process::spawn(insisting), &["memlock"], "ulimit -l");
}

#[test]
fn shards_are_pinned_only_if_each_has_a_cpu() {
    let cpus_of = |status: String| {
        status
            .lines()
            .find(|it| it.starts_with("Cpus_allowed:"))
            .unwrap()
            .to_owned()
    };
    let all = cpus_of(fs::read_to_string("/proc/self/status").unwrap());
    let cpus = rustix::thread::sched_getaffinity(None).unwrap();
    let first = (0..).find(|it| cpus.is_set(*it)).unwrap();
    for driver in ["io_uring", "epoll"] {
        let oversubscribed = Setup::new(cpus.count() as usize + 1).set("io.driver", driver);
        let is_pinned = |setup: &Setup| {
            let broker = setup.start();
            broker.wait_for_line(&format!("I/O driver is {driver}"));
            let threads =
                fs::read_dir(format!("/proc/{}/task", broker.pid().as_raw_pid())).unwrap();
            let mut statuses =
                threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
            cpus_of(
                statuses
                    .find(|it| it.starts_with("Name:\tshard-0\n"))
                    .unwrap(),
            ) != all
        };
        assert!(!is_pinned(&oversubscribed));
        assert_eq!(
            is_pinned(&oversubscribed.set("cpus", first)),
            cpus.count() > 1
        );
    }
}

#[test]
fn records_are_not_spliced_through_a_pipe_that_cannot_grow() {
    use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
    let is_resize = SeccompCondition::new(
        1,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::Eq,
        libc::F_SETPIPE_SZ as u64,
    );
    let rules = vec![SeccompRule::new(vec![is_resize.unwrap()]).unwrap()];
    let setup = Setup::new(1);
    let broker =
        super::startup::without_calls((libc::SYS_fcntl, rules), libc::EPERM, || setup.start());
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let sent = client.fill(&topic, 0, 4, MIB / 2);
    client.assert_log(&topic, 0, &sent);
    assert_eq!(broker.metric_total("ringmill_fetch_spliced_bytes_total"), 0);
}
