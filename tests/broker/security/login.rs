use std::io::{Read, Write};

use kafka_protocol::messages::MetadataRequest;

use super::*;
use crate::support::http::{open, reply_on};
use crate::support::request::{self, BROKER_RESOURCE};
use crate::support::{KIB, Process, frame};

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

#[test]
fn each_mechanism_takes_the_right_password_only_and_users_outlast_a_kill() {
    let setup = with_logins(Setup::new(2));
    setup.start().with_user("ann").kill();
    let broker = setup.start();
    for mechanism in ["SCRAM-SHA-256", "scram-sha-512", "PLAIN"] {
        let list = format!("topic list --sasl-mechanism {mechanism}");
        ["admin", "ann"]
            .iter()
            .for_each(|user| drop(broker.run_as(user, &list, "").ok()));
        let wrong = "the user name or the password is wrong";
        broker.run_as("nobody", &list, "").fails(1, wrong);
        let mut command = ringmill(&format!("{list} -b {} --user ann", broker.kafka));
        Running::new(command.env("RINGMILL_PASSWORD", "guess"))
            .finish()
            .fails(1, wrong);
    }
    let mut stranger = ringmill(&format!("topic list --timeout 2s -b {}", broker.kafka));
    Running::new(&mut stranger)
        .finish()
        .fails(3, "does it need --user?");
}

#[test]
fn a_failed_or_misordered_login_ends_the_connection() {
    let broker = guarded_broker();
    let mut client = broker.connect();
    assert_eq!(
        client.log_in("ann", "guess"),
        Err(Code::SaslAuthenticationFailed)
    );
    assert!(client.is_closed());

    let mut client = broker.connect();
    let reply = client.call(&handshake("GSSAPI"));
    assert_eq!(
        outcome(reply.error_code, ()),
        Err(Code::UnsupportedSaslMechanism)
    );
    assert_eq!(
        reply.mechanisms,
        ["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"].map(text)
    );
    assert!(client.is_closed());

    let mut client = broker.connect();
    let reply = client.call(&SaslAuthenticateRequest::default());
    assert_eq!(outcome(reply.error_code, ()), Err(Code::IllegalSaslState));
    assert!(client.is_closed());

    let mut halfway = broker.connect();
    halfway.call(&handshake("PLAIN"));
    halfway.send(&MetadataRequest::default());
    assert!(halfway.is_closed());

    let mut ann = broker.connect_as("ann");
    let unasked = ann.call(&SaslAuthenticateRequest::default());
    assert_eq!(outcome(unasked.error_code, ()), Err(Code::IllegalSaslState));
    assert_eq!(
        ann.create_named("t", 1, &[]).err(),
        Some(Code::TopicAuthorizationFailed)
    );
}

#[test]
fn the_oldest_handshake_is_followed_by_bare_frames() {
    let broker = guarded_broker();
    for (password, is_right) in [(password("ann"), true), ("guess".into(), false)] {
        let opening = frame(&broker.connect().encode(&handshake("PLAIN"), 0));
        let mut stream = open(broker.kafka, &opening);
        stream
            .write_all(&frame(format!("\0ann\0{password}").as_bytes()))
            .unwrap();
        let mut next_frame = || {
            let mut length = [0; 4];
            stream.read_exact(&mut length).ok()?;
            let mut body = vec![0; u32::from_be_bytes(length) as usize];
            stream.read_exact(&mut body).ok().map(|()| body.len())
        };
        assert!(next_frame().is_some());
        assert_eq!(next_frame(), is_right.then_some(0));
    }
}

#[test]
fn a_stranger_gets_small_frames_and_little_time() {
    let broker = with_logins(Setup::new(1))
        .set("connections.max.stall.ms", "2s")
        .start();
    let (mut silent, mut large) = (broker.connect(), broker.connect());
    large.write(&(5 * KIB as u32).to_be_bytes()).unwrap();
    assert!(large.is_closed());
    broker.wait_for_line("the limit is 4096 before logging in");
    assert!(silent.is_closed());
    broker.wait_for_line("took too long");
}

#[test]
fn a_deleted_user_is_cut_off_and_an_old_password_is_forgotten() {
    let broker = guarded_broker();
    let mut ann = broker.connect_as("ann");
    broker.run_as("admin", "user set ann", "another\r\n").ok();
    ann.ping();
    assert_eq!(
        broker.connect().log_in("ann", &password("ann")),
        Err(Code::SaslAuthenticationFailed)
    );
    assert_eq!(broker.connect().log_in("ann", "another"), Ok(()));
    assert!(
        broker
            .administer("user list")
            .contains("SCRAM-SHA-256,SCRAM-SHA-512")
    );

    broker.administer("user delete ann");
    ann.send(&MetadataRequest::default());
    assert!(ann.is_closed());
    assert!(broker.connect().log_in("ann", "another").is_err());
    broker
        .run_as("admin", "user delete ann", "")
        .fails(1, "does not exist");
    broker
        .run_as("admin", "user set admin", "other")
        .fails(1, "--admin-password-file");
}

#[test]
fn no_secret_is_logged_served_or_stored() {
    let setup = with_logins(Setup::new(1)).set("log.level", "trace");
    let broker = setup.start().with_user("ann");
    // People type passwords where names belong.
    let _ = broker
        .connect()
        .log_in(&password("ann"), &password("admin"));
    let _ = reply_on(broker.http_send("GET /topics", &basic(&password("ann"), "s3cret"), ""));
    let mut admin = broker.connect_as("admin");
    let settings = format!(
        "{:?}",
        admin.call(&request::describe_configs(BROKER_RESOURCE, "1"))
    );
    let metrics =
        reply_on(broker.http_send("GET /metrics", &basic("admin", &password("admin")), "")).1;
    assert!(
        metrics.contains("ringmill_authentication_failures_total{shard=\"0\"} 2"),
        "{metrics}"
    );
    let stored =
        String::from_utf8_lossy(&fs::read(setup.data_dir.join("metadata")).unwrap()).into_owned();
    for (shown, has) in [
        (settings, "admin.user"),
        (metrics, "ringmill_"),
        (stored, "ann"),
        (broker.stop(), "ready"),
    ] {
        assert!(shown.contains(has) && !shown.contains("s3cret"), "{shown}");
    }
}

#[test]
fn settings_that_would_leave_a_door_open_or_shut_are_refused() {
    let (plain, guarded) = (Setup::new(1), with_logins);
    let refusal = |setup: Setup| {
        let (status, log) = Process::spawn(setup.command()).exit();
        assert!(!status.success());
        log
    };
    let listening = |setup: Setup, name| setup.set("listeners", format!("{name}://127.0.0.1:0"));
    for (setup, cause) in [
        (
            plain.clone().set("auth", "sasl"),
            "nobody could do anything",
        ),
        (
            plain.clone().set("super.users", "User:ann"),
            "need auth=sasl",
        ),
        (plain.clone().set("tls.cert", "tls.crt"), "go together"),
        (
            plain.clone().set("tls.cert", "tls.crt").set("tls.key", "k"),
            "cannot read \"tls.crt\"",
        ),
        (
            listening(guarded(plain.clone()), "PLAINTEXT"),
            "would let anyone in",
        ),
        (
            listening(plain.clone(), "SASL_PLAINTEXT"),
            "needs auth=sasl",
        ),
        (listening(plain.clone(), "ssl"), "needs tls.cert"),
        (
            guarded(plain.clone()).set("admin.password.file", "/dev/null"),
            "is empty",
        ),
    ] {
        let log = refusal(setup);
        assert!(log.contains(cause), "{log}");
    }
}

#[test]
fn an_open_door_beyond_loopback_draws_a_warning() {
    const WARNING: &str = "anyone who can reach";
    let mut setup = Setup::new(1);
    assert!(!setup.start().stop().contains(WARNING));
    setup.http = "0.0.0.0:0".into();
    assert!(
        (setup.clone().set("auth", "none"))
            .start()
            .stop()
            .contains(&format!("{WARNING} 0.0.0.0:0"))
    );
    assert!(!with_logins(setup).start().stop().contains(WARNING));
}

#[test]
fn a_connection_lasts_for_as_long_as_its_user_authenticates_again() {
    let setup = with_logins(Setup::new(2)).set("connections.max.reauth.ms", 1000);
    let broker = setup.start().with_user("ann");
    let mut ann = broker.connect_as("ann");
    let mut idle = broker.connect_as("ann");
    crate::support::wait_until("the login that is not renewed has expired", || {
        ann.log_in("ann", &password("ann")).unwrap();
        idle.try_call_newest(&ringmill::wire::messages::DescribeClusterRequest::default())
            .is_err()
    });
    broker.wait_for_line("its login has expired");
    assert_eq!(
        ann.log_in("admin", &password("admin")),
        Err(Code::SaslAuthenticationFailed)
    );
    assert!(ann.is_closed());

    let mut ann = broker.connect_as("ann");
    broker
        .run_as("admin", "user set ann", "another password")
        .ok();
    assert_eq!(
        ann.log_in("ann", &password("ann")),
        Err(Code::SaslAuthenticationFailed)
    );
}
