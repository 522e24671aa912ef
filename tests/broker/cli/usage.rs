//! What all commands share: statuses, wrong addresses, closed pipes and completions.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use super::runner::{Cli, numbers, ringmill, run};

#[test]
fn a_mistake_is_named_before_anything_is_asked() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let cli = Cli(listener.local_addr().unwrap());
    for (words, cause) in [
        ("topic create t -p 0", "--partitions"),
        ("topic create t -c retention.ms", "KEY=VALUE"),
        ("topic alter t", "--config"),
        ("consume t --from 01/02/2026", "2026-01-31T09:00:00Z"),
        ("consume t --timeout 5", "30s"),
        ("consume t -g g -p 0", "cannot be used with"),
        ("produce t -z brotli", "zstd"),
        ("txn abort --topic t", "--start-offset"),
    ] {
        cli.run(words).fails(2, cause);
    }
    cli.run("produce t no-such-file").fails(1, "no-such-file");
    cli.run("produce t .").fails(1, "directory");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_port_that_is_closed_silent_or_not_kafkas() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let cli = Cli(listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        for reply in [
            &b"HTTP/1.1 400 Bad Request\r\n\r\n"[..],
            b"\0\0\0\x01x",
            b"",
        ] {
            let (mut stream, _) = listener.accept().unwrap();
            stream.write_all(reply).unwrap();
            let _ = stream.read_to_end(&mut Vec::new());
        }
    });
    cli.run("topic list").fails(1, "is this a Kafka port");
    cli.run("topic list").fails(1, "makes no sense");
    (cli.run("topic list --timeout 50ms")).fails(3, "does not answer");
    server.join().unwrap();
    cli.run("topic list").fails(3, "--bootstrap");
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    let (_target, mut client, cli) = Cli::start();
    let topic = client.create_topic(1, &[]).name;
    cli.pipe(numbers(0..10), &format!("produce {topic}")).ok();
    for mut command in [
        cli.command(&format!("consume {topic}")),
        cli.command("topic list"),
        ringmill("completions bash"),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(run(command.stdout(closed)).ok().said, "");
        let full = File::options().write(true).open("/dev/full").unwrap();
        run(command.stdout(full)).fails(1, "cannot write the output");
    }
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&mut ringmill(&format!("completions {shell}"))).ok();
        assert!(script.text().contains("key-separator"), "{shell}");
    }
}
