//! A broker that cannot start says why and what to do about it, and exits with a failure.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::thread;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::{KIB, Process, Setup};

#[track_caller]
fn assert_refuses(mut process: Process, cause: &[&str], cure: &str) {
    let (status, log) = process.exit();
    assert!(status.code().is_some_and(|code| code != 0), "{status}");
    assert!(!log.contains("panicked") && !log.contains("ready kafka="));
    for words in cause.iter().chain([&cure]) {
        assert!(
            log.to_lowercase().contains(&words.to_lowercase()),
            "`{words}` is not mentioned"
        );
    }
}

fn launch(setup: &Setup) -> Process {
    Process::spawn(setup.command())
}

#[test]
fn a_port_taken_by_another_program() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap().to_string();
    let free = Setup::new(1);
    let (mut kafka_taken, mut http_taken) = (free.clone(), free);
    kafka_taken.listen.clone_from(&taken);
    http_taken.http.clone_from(&taken);
    assert_refuses(launch(&kafka_taken), &[&taken, "in use"], "--listen");
    assert_refuses(launch(&http_taken), &[&taken, "in use"], "--http");
}

/// With `SO_REUSEPORT` both would listen, and each get half the clients.
#[test]
fn a_port_taken_by_another_broker() {
    let mut setup = Setup::new(1);
    let first = setup.start();
    setup.data_dir = setup.parent_dir().join("second");
    setup.listen = first.kafka.to_string();
    assert_refuses(launch(&setup), &[&setup.listen, "in use"], "--listen");
}

#[test]
fn a_directory_locked_by_another_broker() {
    let setup = Setup::new(1);
    let first = setup.start();
    let mut client = first.connect();
    let topic = client.create_topic(1, &[]);
    let mut sent = client.fill(&topic, 0, 3, 100);
    assert_refuses(
        launch(&setup),
        &[setup.data_dir.to_str().unwrap(), "another"],
        "--data-dir",
    );

    sent.extend(client.fill(&topic, 0, 3, 100));
    first.kill();
    setup.start().connect().assert_log(&topic, 0, &sent);
}

/// Under a regular file, since permissions do not stop root.
#[test]
fn a_directory_that_cannot_be_written() {
    let mut setup = Setup::new(1);
    let file = setup.parent_dir().join("file");
    fs::write(&file, "").unwrap();
    setup.data_dir = file.join("data");
    assert_refuses(
        launch(&setup),
        &[setup.data_dir.to_str().unwrap(), "not a directory"],
        "--data-dir",
    );
}

#[test]
fn a_directory_of_a_newer_format() {
    let setup = Setup::new(1);
    setup.start().stop();
    let path = setup.data_dir.join("format");
    let current = fs::read_to_string(&path).unwrap();
    assert_eq!(current.lines().next(), Some("format 1"));
    let newer = current.replacen("format 1", "format 2", 1);
    fs::write(&path, &newer).unwrap();
    assert_refuses(launch(&setup), &["format 2", "newer"], "upgrade");
    assert_eq!(fs::read_to_string(&path).unwrap(), newer);
}

#[test]
fn too_little_locked_memory() {
    let setup = Setup::new(1);
    let broker = setup.command();
    let mut limited = Command::new("sh");
    limited
        .args(["-c", r#"ulimit -l 64 && exec "$@""#, "sh"])
        .arg(broker.get_program())
        .args(broker.get_args());
    assert_refuses(Process::spawn(limited), &["memlock"], "ulimit -l");
}

/// As Docker's default profile does.
#[test]
fn io_uring_forbidden() {
    let setup = Setup::new(1);
    let filter = SeccompFilter::new(
        [(libc::SYS_io_uring_setup, vec![])].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let command = setup.command();
    // A filter binds the thread that applies it and that thread's children, so use a spare one.
    let spawner = thread::spawn(move || {
        seccompiler::apply_filter(&program).unwrap();
        Process::spawn(command)
    });
    assert_refuses(spawner.join().unwrap(), &["io_uring"], "seccomp");
}

#[test]
fn a_misspelt_setting() {
    let setup = Setup::new(1).set("num.partitons", 3);
    assert_refuses(launch(&setup), &["num.partitons"], "num.partitions");
}

#[test]
fn a_filesystem_without_direct_io_gets_a_warning_and_works() {
    let setup = Setup::new_in(Path::new("/dev/shm"), 1);
    let broker = setup.start();
    assert!(broker.wait_for_line("direct I/O").contains("WARN"));
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let sent = [100, 300 * KIB, 100]
        .map(|size| client.fill(&topic, 0, 2, size))
        .concat();
    broker.kill();
    setup.start().connect().assert_log(&topic, 0, &sent);
}
