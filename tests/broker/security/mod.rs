//! Logins, ACLs, quotas, listeners and the limits that guard a broker. TLS, other people's clients
//! and real disks are in `tests/clients`.

mod acls;
mod cluster;
mod every_api;
mod every_route;
mod limits;
mod login;
mod probes;
mod quotas;

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    CreateAclsRequest, DeleteAclsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};

use crate::cli::runner::{Ended, Running, ringmill};
use crate::support::request::text;
use crate::support::{Broker, Client, Code, Setup, outcome};

const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTION: i8 = 5;

const READ: i8 = 3;
const WRITE: i8 = 4;
const CREATE: i8 = 5;
const DELETE: i8 = 6;
const ALTER: i8 = 7;
const DESCRIBE: i8 = 8;
const CLUSTER_ACTION: i8 = 9;
const DESCRIBE_CONFIGS: i8 = 10;
const ALTER_CONFIGS: i8 = 11;

/// An operation, a kind of resource and its name.
type Need = (i8, i8, &'static str);

const fn on_cluster(operation: i8) -> Need {
    (operation, CLUSTER, "kafka-cluster")
}

fn password(user: &str) -> String {
    format!("{user}'s-s3cret")
}

fn basic(user: &str, password: &str) -> String {
    format!(
        "Authorization: Basic {}\r\n",
        BASE64.encode(format!("{user}:{password}"))
    )
}

pub fn as_admin() -> String {
    basic("admin", &password("admin"))
}

/// With the user `admin`, whose password file is as Notepad would save it.
pub fn with_logins(setup: Setup) -> Setup {
    let file = setup.parent_dir().join("password");
    fs::write(&file, format!("\u{feff}{}\r\n", password("admin"))).unwrap();
    (setup.set("auth", "sasl").set("admin.user", "admin"))
        .set("admin.password.file", file.display())
}

impl Client {
    fn log_in(&mut self, user: &str, password: &str) -> Result<(), Code> {
        let chosen = self.call(&SaslHandshakeRequest::default().with_mechanism("PLAIN".into()));
        outcome(chosen.error_code, ())?;
        let message = format!("\0{user}\0{password}").into();
        outcome(
            self.call(&SaslAuthenticateRequest::default().with_auth_bytes(message))
                .error_code,
            (),
        )
    }

    /// Leaves ann with these ACLs, and nobody with any other.
    fn allow_only(&mut self, needs: &[Need]) {
        let any = DeleteAclsFilter::default()
            .with_resource_type_filter(1)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(1)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(1)
            .with_permission_type(1);
        let deleted = self.call(&DeleteAclsRequest::default().with_filters(vec![any]));
        assert_eq!(deleted.filter_results[0].error_code, 0);
        let creation = |&(operation, kind, name): &Need| {
            (AclCreation::default()
                .with_resource_type(kind)
                .with_resource_name(text(name)))
            .with_principal("User:ann".into())
            .with_host("*".into())
            .with_operation(operation)
            .with_permission_type(3)
        };
        let request =
            CreateAclsRequest::default().with_creations(needs.iter().map(creation).collect());
        assert!(
            self.call(&request)
                .results
                .iter()
                .all(|it| it.error_code == 0)
        );
    }

    /// Calls `is_refused` without each of `needs` in turn, and then with all.
    fn assert_needs(&mut self, what: &str, needs: &[Need], mut is_refused: impl FnMut() -> bool) {
        for missing in needs {
            self.allow_only(&Vec::from_iter(
                needs.iter().copied().filter(|it| it != missing),
            ));
            assert!(is_refused(), "{what} is served without {missing:?}");
        }
        self.allow_only(needs);
        assert!(!is_refused(), "{what} is refused with {needs:?}");
    }
}

impl Broker {
    pub fn connect_as(&self, user: &str) -> Client {
        let mut client = self.connect();
        client.log_in(user, &password(user)).unwrap();
        client
    }

    pub fn run_as(&self, user: &str, words: &str, input: &str) -> Ended {
        let mut command = ringmill(&format!("{words} -b {} --user {user}", self.kafka));
        let mut running = Running::new(command.env("RINGMILL_PASSWORD", password(user)));
        running.feed(input.as_bytes());
        running.finish()
    }

    pub fn administer(&self, words: &str) -> String {
        self.run_as("admin", words, "").ok().text()
    }

    pub fn with_user(self, user: &str) -> Self {
        self.run_as("admin", &format!("user set {user}"), &password(user))
            .ok();
        self
    }
}

/// A broker with the user ann, who may do nothing yet.
fn guarded_broker() -> Broker {
    with_logins(Setup::new(2)).start().with_user("ann")
}
