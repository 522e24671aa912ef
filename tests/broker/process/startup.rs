//! A broker that cannot start says why and what to do about it, and exits with a failure.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use rustix::process::Signal;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule};

use crate::cli::runner::{log, ringmill};
use crate::security::with_logins;
use crate::support::cluster::own_subnet;
use crate::support::{KIB, MIB, Process, Setup, wait_until};

#[track_caller]
pub(super) fn assert_refuses(mut process: Process, cause: &[&str], cure: &str) {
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

pub(super) fn launch(setup: &Setup) -> Process {
    Process::spawn(setup.command())
}

/// Runs `start` where this system call fails with `errno`.
pub(super) fn without_call<T: Send>(call: i64, errno: i32, start: impl FnOnce() -> T + Send) -> T {
    without_calls((call, Vec::new()), errno, start)
}

/// With rules, only the calls that match one fail.
pub(super) fn without_calls<T: Send>(
    calls: (i64, Vec<SeccompRule>),
    errno: i32,
    start: impl FnOnce() -> T + Send,
) -> T {
    let filter = SeccompFilter::new(
        [calls].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    // A filter binds the thread that applies it and that thread's children, so use a spare one.
    thread::scope(|scope| {
        let spawner = scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            start()
        });
        spawner.join().unwrap()
    })
}

/// Every path under `dir`, in order.
fn tree(dir: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten() {
        let path = entry.unwrap().path();
        paths.extend(tree(&path));
        paths.push(path);
    }
    paths.sort();
    paths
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
    assert_eq!(current.lines().next(), Some("format 2"));
    let newer = current.replacen("format 2", "format 3", 1);
    fs::write(&path, &newer).unwrap();
    assert_refuses(launch(&setup), &["format 3", "newer"], "upgrade");
    assert_eq!(fs::read_to_string(&path).unwrap(), newer);
}

#[test]
fn a_directory_of_format_1_is_verified_as_it_is_and_upgraded_by_a_start() {
    let setup = Setup::new(1).set("node.id", 7);
    setup.start().stop();
    let (path, old) = (setup.data_dir.join("format"), "format 1\nnode-id 7\n");
    fs::write(&path, old).unwrap();
    log("verify", &setup.data_dir).ok();
    let stranger = setup.clone().set("node.id", 8);
    assert_refuses(launch(&stranger), &["node 7"], "--node-id 7");
    assert_eq!(fs::read_to_string(&path).unwrap(), old);

    setup.start().stop();
    assert_eq!(fs::read_to_string(&path).unwrap(), "format 2\nnode-id 7\n");
    log("verify", &setup.data_dir).ok();
}

#[test]
fn someone_elses_directory_is_left_as_it_is() {
    for (file, cause) in [
        ("trash/letter", "\"trash\""),
        (".profile", "\".profile\""),
        ("lock", "\"lock\""),
        ("lost+found", "\"lost+found\""),
        ("format", "not ringmill's"),
        ("journal/diary", "no `format` file"),
    ] {
        let setup = Setup::new(1);
        let path = setup.data_dir.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "theirs").unwrap();
        let before = tree(&setup.data_dir);
        assert_refuses(launch(&setup), &[cause], "--data-dir");
        assert_eq!(tree(&setup.data_dir), before);
        assert_eq!(fs::read_to_string(path).unwrap(), "theirs");
    }
}

#[test]
fn a_new_filesystem_with_what_a_first_start_left_is_taken() {
    let setup = Setup::new(1);
    fs::create_dir_all(setup.data_dir.join("lost+found")).unwrap();
    fs::write(setup.data_dir.join("lock"), "").unwrap();
    fs::write(setup.data_dir.join("format.new"), "form").unwrap();
    setup.start().stop();
    let format = fs::read_to_string(setup.data_dir.join("format")).unwrap();
    assert_eq!(format, "format 2\nnode-id 1\n");
}

#[test]
fn a_directory_that_lost_its_format_file_opens_once_that_is_written_back() {
    let setup = Setup::new(1);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1, &[]);
    let sent = client.fill(&topic, 0, 3, 100);
    broker.stop();
    let path = setup.data_dir.join("format");
    fs::remove_file(&path).unwrap();
    let before = tree(&setup.data_dir);
    let cure = "`format 2` and `node-id N`";
    assert_refuses(launch(&setup), &["no `format` file"], cure);
    assert_eq!(tree(&setup.data_dir), before);
    fs::write(path, "format 2\nnode-id 1\n").unwrap();
    setup.start().connect().assert_log(&topic, 0, &sent);
}

/// Each kind of port beyond loopback, with the words that name it.
fn exposed(base: &Setup) -> [(Setup, &'static str); 5] {
    let (mut kafka, mut http) = (base.clone(), base.clone());
    (kafka.listen, http.http) = ("0.0.0.0:0".into(), "0.0.0.0:0".into());
    let named = |listeners| base.clone().set("listeners", listeners);
    let cluster = (base.clone().set("cluster.listen", "0.0.0.0:0"))
        .set("cluster.advertise", format!("{}.1:19093", own_subnet()));
    [
        (kafka, "--listen is 0.0.0.0:0"),
        (http, "--http is 0.0.0.0:0"),
        (named("A://127.0.0.1:0,B://:0"), "listener B"),
        (named("PLAINTEXT://0.0.0.0:0"), "listener PLAINTEXT"),
        (cluster, "--cluster-listen is 0.0.0.0:0"),
    ]
}

#[test]
fn a_port_beyond_loopback_with_no_login_takes_auth_none() {
    for index in 0..5 {
        let (setup, port) = exposed(&Setup::new(1))[index].clone();
        assert_refuses(launch(&setup), &[port, "loopback"], "--auth none");
        assert!(!setup.data_dir.exists(), "{port}");
        let said = setup.set("auth", "none").start().stop();
        assert!(said.contains("anyone who can reach 0.0.0.0:0"), "{said}");
    }
}

#[test]
fn auth_none_counts_from_a_variable_or_a_file_but_not_if_empty() {
    let [(setup, port), ..] = exposed(&Setup::new(1));
    let file = setup.parent_dir().join("ringmill.toml");
    fs::write(&file, "auth = \"none\"").unwrap();
    let launch_with = |variable: &str| {
        let (broker, mut command) = (setup.command(), Command::new("env"));
        command.arg(variable).arg(broker.get_program());
        command.args(broker.get_args());
        Process::spawn(command)
    };
    assert_refuses(launch_with("RINGMILL_AUTH="), &[port], "--auth none");
    let from_file = format!("RINGMILL_CONFIG={}", file.display());
    for variable in ["RINGMILL_AUTH=none", &from_file] {
        let process = launch_with(variable);
        wait_until("it is ready", || {
            !process.lines_with("ready kafka=").is_empty()
        });
    }
}

#[test]
fn a_login_opens_only_the_ports_that_it_guards() {
    let base = Setup::new(1);
    let [kafka, http, named, plain, cluster] = exposed(&base);
    // The refusal comes before these files are read.
    let tls = |setup: &Setup| setup.clone().set("tls.cert", "c").set("tls.key", "k");
    for (setup, port) in [&kafka, &http, &named] {
        assert_refuses(launch(&tls(setup)), &[port], "--tls-client-ca");
        let certified = tls(setup).set("tls.client.ca", "c");
        assert_refuses(launch(&certified), &[], "cannot read \"c\"");
    }
    let bypass = tls(&plain.0).set("tls.client.ca", "c");
    assert_refuses(launch(&bypass), &[plain.1], "--auth none");
    assert_refuses(launch(&with_logins(plain.0)), &["PLAINTEXT"], "anyone in");

    let secret = base.parent_dir().join("secret");
    fs::write(&secret, "long and random").unwrap();
    let with_secret = |setup: Setup| setup.set("cluster.secret.file", secret.display());
    assert_refuses(launch(&with_secret(kafka.0)), &[kafka.1], "--auth sasl");
    assert!(!with_secret(cluster.0).start().stop().contains("anyone who"));
}

#[test]
fn a_local_cluster_beyond_loopback_takes_auth_none() {
    let (setup, host) = (Setup::new(1), format!("{}.1", own_subnet()));
    let launch_with = |flags: &[&str]| {
        let mut command = ringmill(&format!(
            "cluster local --nodes 1 --host {host} --port 19092 --set listeners=ALL://:0"
        ));
        command.args(flags).arg("--data-dir").arg(&setup.data_dir);
        Process::spawn(command)
    };
    assert_refuses(launch_with(&[]), &["loopback"], "--auth none");
    assert!(!setup.data_dir.exists());
    let mut process = launch_with(&["--auth", "none"]);
    wait_until("it is ready", || {
        !process.lines_with("The cluster is ready").is_empty()
    });
    process.signal(Signal::TERM);
    assert!(process.exit().0.success());
}

#[test]
fn a_filesystem_without_fallocate_gets_a_real_ballast() {
    for errno in [libc::EOPNOTSUPP, libc::ENOSYS] {
        let setup = Setup::new(1).set("disk.reserve.bytes", "5MiB");
        let broker = without_call(libc::SYS_fallocate, errno, || setup.start());
        let ballast = fs::metadata(setup.data_dir.join("ballast")).unwrap();
        assert_eq!(ballast.len(), 5 * MIB as u64 / 2);
        assert!(ballast.blocks() * 512 >= ballast.len(), "it has holes");
        let mut client = broker.connect();
        let topic = client.create_topic(1, &[]);
        let sent = client.fill(&topic, 0, 3, 100);
        client.assert_log(&topic, 0, &sent);
    }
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

#[test]
fn a_server_properties_starts_the_broker_but_not_on_kafkas_data() {
    let setup = Setup::new(1);
    let (file, dir) = (
        setup.parent_dir().join("server.properties"),
        &setup.data_dir,
    );
    let controller = format!("{}.1:19093", own_subnet());
    let text = format!(
        "node.id=1\nlog.dirs={}\nlisteners=PLAINTEXT://127.0.0.1:0,CONTROLLER://{controller}\n\
         controller.listener.names=CONTROLLER\ncontroller.quorum.voters=1@{controller}\nnum.io.threads=8",
        dir.display()
    );
    fs::write(&file, text).unwrap();
    let launch = || {
        Process::spawn(ringmill(&format!(
            "serve --shards 1 --http off --config {}",
            file.display()
        )))
    };
    fs::create_dir(dir).unwrap();
    fs::write(dir.join("meta.properties"), "version=1").unwrap();
    assert_refuses(launch(), &["Apache Kafka"], "--data-dir");
    assert_eq!(tree(dir), [dir.join("meta.properties")]);

    fs::remove_dir_all(dir).unwrap();
    let process = launch();
    wait_until("it is ready", || {
        !process.lines_with("cluster=off").is_empty()
    });
    assert_eq!(process.lines_with("num.io.threads").len(), 1);
}
