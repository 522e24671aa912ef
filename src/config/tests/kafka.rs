use super::{assert_refused, load_file};
use crate::config::{Settings, Sources, load};

/// The settings of the file that Kafka 4 ships for one node.
const STOCK: &str = "
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\\
    SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
socket.send.buffer.bytes=102400
log.dirs=/tmp/kraft-combined-logs
offsets.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
";

fn properties(text: &str) -> Result<Settings, String> {
    load_file("server.properties", text)
}

fn addresses(settings: &Settings) -> Vec<String> {
    let clients = settings.kafka_listeners().into_iter().map(|it| it.listen);
    clients
        .chain(settings.cluster_listen.clone())
        .map(|it| it.to_string())
        .collect()
}

#[test]
fn the_stock_file_gives_one_node_on_loopback_and_lists_what_is_not_needed() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("server.properties");
    std::fs::write(&file, STOCK.replace('\n', "\r\n")).unwrap();
    let mut sources = Sources {
        file: Some(file),
        ..Sources::default()
    };
    let loaded = load(&sources).unwrap();
    assert_eq!(addresses(&loaded.settings), ["127.0.0.1:9092"]);
    assert_eq!(
        loaded.settings.data_dir.to_str(),
        Some("/tmp/kraft-combined-logs")
    );
    assert!(loaded.settings.seeds.is_empty());
    assert!(loaded.not_needed.contains(&"num.network.threads".into()));
    sources.flags.push(("--auth", "none".into()));
    assert_eq!(
        addresses(&load(&sources).unwrap().settings),
        ["0.0.0.0:9092"]
    );
    sources.flags.push(("--node-id", "2".into()));
    assert_refused(load(&sources), &["the only voter"]);
    let by_address = STOCK
        .replace("CONTROLLER://:", "CONTROLLER://127.0.0.1:")
        .replace(",CONTROLLER://localhost:9093", "");
    assert!(properties(&by_address).unwrap().seeds.is_empty());
    assert!(properties("broker.id=0\nzookeeper.connect=localhost:2181").is_ok());
    assert_refused(
        properties("broker.id=1\nzookeeper.connect=localhost:2181"),
        &["seeds"],
    );
}

#[test]
fn a_secured_cluster_keeps_its_quorum_and_its_security() {
    let settings = properties(
        r"broker.id=2
          controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093
          controller.listener.names=CTL
          listeners=SSL://b:9092,CTL://b:9093
          listener.security.protocol.map=CTL:SSL
          authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
          allow.everyone.if.no.acl.found=false
          super.users=User\:root
          cluster.secret.file=/secret
          ssl.keystore.type=PEM
          ssl.keystore.location=/node.pem
          ssl.truststore.type=PEM
          ssl.truststore.location=/ca.pem
          ssl.client.auth=required
          ssl.cipher.suites=
          ssl.principal.mapping.rules=RULE:CN=(\\w+).*/$1/L
          socket.receive.buffer.bytes=-1",
    )
    .unwrap();
    assert_eq!((settings.node_id.0, settings.seeds.len()), (2, 3));
    assert_eq!(addresses(&settings), ["b:9092", "b:9093"]);
    assert!(settings.needs_login && settings.super_users == ["root"]);
    assert_eq!(
        [settings.tls_key, settings.tls_client_ca],
        ["/node.pem", "/ca.pem"].map(|it| Some(it.into()))
    );
    assert_eq!(settings.principal_rules.apply("CN=App,O=x").unwrap(), "app");
}

#[test]
fn all_that_cannot_be_honoured_is_reported_together_without_its_secrets() {
    let lines = [
        "log.dirs=/a,/b",
        "allow.everyone.if.no.acl.found=true",
        "ssl.keystore.location=/s3cret.jks",
        "ssl.client.auth=required",
        "ssl.enabled.protocols=TLSv1.3",
        "ssl.cipher.suites=TLS_AES_256_GCM_SHA384",
        "sasl.enabled.mechanisms=GSSAPI",
        "listener.name.x.plain.sasl.jaas.config=Plain required user_ann=\"s3cret\";",
        "listener.name.x.ssl.principal.mapping.rules=DEFAULT",
        "security.inter.broker.protocol=SASL_SSL",
        "create.topic.policy.class.name=com.example.Policy",
        "transaction.state.log.min.isr=3",
        "log.cleaner.enable=false",
        "zookeeper.connect=a:2181,b:2181/kafka",
        "process.roles=controller",
        "num.partitons=3",
    ];
    let message = properties(&lines.join("\n")).unwrap_err();
    for number in 1..=lines.len() {
        assert_eq!(
            message.matches(&format!("properties:{number}: ")).count(),
            1,
            "{number}: {message}"
        );
    }
    assert!(!message.contains("s3cret"));
    assert_refused(
        properties("authorizer.class.name=kafka.security.authorizer.AclAuthorizer"),
        &["admin.user"],
    );
}

#[test]
fn no_hint_points_to_a_setting_that_deletes_records() {
    for typo in [
        "remote.retention.bytes",
        "log.retention.hour",
        "cleanup.polcy",
        "unclean.leader.election",
    ] {
        let message = properties(&format!("{typo}=1")).unwrap_err();
        assert!(message.ends_with(&format!("{typo}\"")), "{message}");
    }
}
