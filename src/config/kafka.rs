//! Kafka's broker settings that we lack, so that a `server.properties` starts the broker.
//!
//! Each is translated, is not needed, or asks for something that the final settings must provide.
//! One about security or durability that we cannot honour is an error.

use super::file::Entry;
use super::format::list_items;
use super::listeners::PROTOCOLS;
use super::{HostPort, Settings};

/// Tuning for parts that Kafka has and we do not. A name that ends in a dot is a prefix.
const NOT_NEEDED: &str = "
    add.partitions.to.txn. alter.log.dirs. auto.include.jmx.reporter background.threads
    broker.heartbeat.interval.ms broker.id.generation.enable confluent.balancer. confluent.license
    confluent.metrics. confluent.support. confluent.telemetry.
    connection.failed.authentication.delay.ms control.plane.listener.name controlled.shutdown.
    controller. delegation.token.expiry. delegation.token.max. delete.records.purgatory.
    early.start.listeners fetch.purgatory. follower.fetch.
    group.consumer.assignment. group.consumer.assignors group.consumer.max.assignment.
    group.consumer.migration.policy group.consumer.min.assignment. group.coordinator. group.share.
    group.streams. initial.broker.registration.timeout.ms inter.broker.protocol.version kafka.csv.
    kafka.metrics. leader.imbalance.per.broker.percentage log.cleaner.dedupe.buffer.size
    log.cleaner.io.buffer. log.cleaner.threads log.cleanup.interval.mins
    log.dir.failure.timeout.ms log.flush.scheduler.interval.ms
    log.flush.start.offset.checkpoint.interval.ms log.initial.task.delay.ms
    log.message.downconversion.enable log.message.format.version
    max.incremental.fetch.session.cache.slots max.request.partition.size.limit metadata.
    metric.reporters metrics. num.io.threads num.network.threads num.recovery.threads.per.data.dir
    num.replica. offsets.commit. offsets.load.buffer.size offsets.topic.compression.codec
    password.encoder. producer.id.expiration.check.interval.ms producer.purgatory. queued.max.
    quota.window. remote.fetch. remote.list. remote.log.index. remote.log.manager.
    remote.log.metadata. remote.log.reader. remote.log.storage.manager. replica.fetch.
    replica.high.watermark.checkpoint.interval.ms replica.lag.max.messages replica.selector.class
    replica.socket. replication.quota. request.timeout.ms reserved.broker.max.id rlmm.config.
    rsm.config. sasl.login. sasl.mechanism. sasl.oauthbearer.jwks.endpoint.retry.
    sasl.oauthbearer.scope.claim.name sasl.server.max.receive.size share. socket.connection.setup.
    socket.listen.backlog.size ssl.allow. ssl.endpoint.identification.algorithm ssl.key.password
    ssl.keymanager.algorithm ssl.keystore.password ssl.keystore.type ssl.protocol
    ssl.secure.random.implementation ssl.trustmanager.algorithm ssl.truststore.password
    ssl.truststore.type telemetry.max.bytes
    transaction.abort.timed.out.transaction.cleanup.interval.ms
    transaction.partition.verification.enable transaction.state.log.load.buffer.size unstable.
    zookeeper.";

/// Each name or prefix, the end of the only value that we honour, and what to say of another.
const FIXED: [(&str, Option<&str>, &str); 21] = [
    (
        "allow.everyone.if.no.acl.found",
        Some("false"),
        "what no ACL allows is denied; add ACLs for User:*",
    ),
    ("alter.config.policy.class.name", None, NO_CLASSES),
    ("client.quota.callback.class", None, NO_CLASSES),
    (
        "config.providers",
        None,
        "write the values themselves, or use RINGMILL_* variables",
    ),
    ("cordoned.log.dirs", None, "use `ringmill cluster drain`"),
    ("create.topic.policy.class.name", None, NO_CLASSES),
    ("config.providers.", None, NO_CLASSES),
    ("quota.consumer.default", None, DEFAULT_QUOTA),
    ("quota.producer.default", None, DEFAULT_QUOTA),
    ("delegation.token.", None, "there are no delegation tokens"),
    (
        "log.cleaner.enable",
        Some("true"),
        "every topic whose cleanup.policy says so is compacted",
    ),
    (
        "principal.builder.class",
        Some(".DefaultKafkaPrincipalBuilder"),
        "use ssl.principal.mapping.rules",
    ),
    ("sasl.kerberos.", None, "Kerberos is not supported"),
    (
        "sasl.oauthbearer.allow.unverified.",
        Some("false"),
        "a token's issuer and audience are always checked",
    ),
    (
        "sasl.server.callback.handler.class",
        Some(".OAuthBearerValidatorCallbackHandler"),
        NO_CLASSES,
    ),
    ("security.providers", None, NO_CLASSES),
    (
        "ssl.cipher.suites",
        None,
        "the cipher suites are fixed, and all have forward secrecy",
    ),
    ("ssl.engine.factory.class", None, NO_CLASSES),
    (
        "ssl.keystore.",
        None,
        "save the PEM text in files, and set tls.cert and tls.key",
    ),
    (
        "ssl.truststore.certificates",
        None,
        "save the PEM text in a file, and set tls.client.ca",
    ),
    (
        "transaction.two.phase.commit.enable",
        Some("false"),
        "two-phase commit is not supported",
    ),
];
const DEFAULT_QUOTA: &str = "set a default quota with kafka-configs";
const NO_CLASSES: &str = "Java classes cannot be loaded";

/// Says what is wrong with the final settings, if anything.
pub(super) type Requirement = Box<dyn Fn(&Settings) -> Option<String>>;

pub(super) enum Treatment {
    /// Our settings that stand for it.
    Translated(Vec<(&'static str, String)>),
    NotNeeded,
    NotNeededIf(Requirement),
    /// Other settings must give it its effect.
    Requires(Requirement),
    Refused(String),
}

fn requiring(is_met: impl Fn(&Settings) -> bool + 'static, otherwise: &'static str) -> Treatment {
    Treatment::NotNeededIf(Box::new(move |it| {
        (!is_met(it)).then(|| otherwise.to_owned())
    }))
}

fn matches(pattern: &str, key: &str) -> bool {
    pattern == key || (pattern.ends_with('.') && key.starts_with(pattern))
}

/// The entries of one config file.
pub(super) struct KafkaFile<'a>(pub(super) &'a [Entry]);

impl KafkaFile<'_> {
    fn get(&self, key: &str) -> &str {
        let entry = self.0.iter().find(|it| it.key.eq_ignore_ascii_case(key));
        entry.map_or("", |it| &it.value)
    }

    fn is_controller_listener(&self, item: &str) -> bool {
        let name = item.split(':').next().unwrap_or_default().trim();
        list_items(self.get("controller.listener.names")).any(|it| it.eq_ignore_ascii_case(name))
    }

    fn advertised_address(&self, name: &str) -> Option<HostPort> {
        let mut items =
            list_items(self.get("advertised.listeners")).filter_map(|it| it.split_once("://"));
        items
            .find(|it| it.0.eq_ignore_ascii_case(name))?
            .1
            .parse()
            .ok()
    }

    fn protocol_of<'a>(&'a self, listener: &'a str) -> &'a str {
        let mut items = list_items(self.get("listener.security.protocol.map"))
            .filter_map(|it| it.split_once(':'));
        items
            .find(|it| it.0.trim().eq_ignore_ascii_case(listener))
            .map_or(listener, |it| it.1)
    }

    /// The controller's listener becomes the cluster port.
    fn listeners(&self, value: &str, is_auth_given: bool) -> Treatment {
        // Kafka's stock file listens everywhere, and tells its clients to use localhost.
        let narrowed = |item: &str| match item.split_once("://:") {
            Some((name, port))
                if !is_auth_given
                    && self.get("authorizer.class.name").is_empty()
                    && self
                        .advertised_address(name)
                        .is_some_and(|it| it.is_loopback()) =>
            {
                format!("{name}://127.0.0.1:{port}")
            }
            _ => item.replace("://:", "://0.0.0.0:"),
        };
        let items = list_items(value).map(narrowed);
        self.split(("listeners", "cluster.listen"), items)
    }

    fn split(
        &self,
        keys: (&'static str, &'static str),
        items: impl Iterator<Item = String>,
    ) -> Treatment {
        let (cluster, clients): (Vec<_>, Vec<_>) =
            items.partition(|it| self.is_controller_listener(it));
        let address = cluster
            .first()
            .filter(|_| !self.is_only_voter())
            .and_then(|it| it.split_once("://"));
        let cluster = address.map(|(_, address)| (keys.1, address.to_owned()));
        Treatment::Translated(
            [(keys.0, clients.join(","))]
                .into_iter()
                .chain(cluster)
                .collect(),
        )
    }

    fn voters(&self) -> Vec<(Option<&str>, &str)> {
        let keys = [
            "controller.quorum.voters",
            "controller.quorum.bootstrap.servers",
        ];
        let list = keys
            .map(|it| self.get(it))
            .into_iter()
            .find(|it| !it.is_empty());
        let voter = |item| {
            str::split_once(item, '@').map_or((None, item), |(id, address)| (Some(id), address))
        };
        list_items(list.unwrap_or_default()).map(voter).collect()
    }

    fn is_only_voter(&self) -> bool {
        let own = [self.get("listeners"), self.get("advertised.listeners")].map(list_items);
        let own = own
            .into_iter()
            .flatten()
            .filter(|it| self.is_controller_listener(it));
        match self.voters()[..] {
            [(Some(id), _)] => id == self.get("node.id"),
            [(None, only)] => only.parse().is_ok_and(|only: HostPort| {
                let address = |item: &str| {
                    item.replace("://:", "://0.0.0.0:")
                        .split_once("://")?
                        .1
                        .parse()
                        .ok()
                };
                own.filter_map(address).any(|it: HostPort| {
                    let is_local = only.is_loopback() && (it.is_loopback() || it.is_wildcard());
                    it == only || (is_local && it.port == only.port)
                })
            }),
            _ => false,
        }
    }

    /// The only voter runs standalone. With a cluster port and no seeds, it would start a second
    /// cluster beside its followers after it had lost its disk.
    fn quorum(&self) -> Treatment {
        if !self.is_only_voter() {
            let seeds = Vec::from_iter(self.voters().into_iter().map(|it| it.1));
            return Treatment::Translated(vec![("seeds", seeds.join(","))]);
        }
        let voter = self.get("node.id").parse().ok();
        let is_met = move |it: &Settings| {
            !it.seeds.is_empty() || voter.is_none_or(|id: i32| id == it.node_id.0)
        };
        requiring(
            is_met,
            "the only voter has another node.id; set cluster.listen and seeds to join it",
        )
    }

    /// Traffic between nodes must be protected at least as `protocol` would protect it.
    fn between_nodes(protocol: &str) -> Treatment {
        let Some(security) = super::format::Format::read(&PROTOCOLS, protocol) else {
            return Treatment::NotNeeded;
        };
        let is_met = move |it: &Settings| {
            (!security.tls || it.tls_cert.is_some())
                && (!security.sasl || it.needs_login || it.cluster_secret_file.is_some())
        };
        requiring(
            is_met,
            "between nodes, TLS needs tls.cert, and a login needs cluster.secret.file",
        )
    }

    fn is_pem(&self, store: &str) -> bool {
        self.get(&format!("ssl.{store}.type"))
            .eq_ignore_ascii_case("pem")
    }

    /// `key` is in lower case. `None` if the entry is ours as it stands, or is unknown.
    pub(super) fn translate(
        &self,
        key: &str,
        value: &str,
        is_auth_given: bool,
    ) -> Option<Treatment> {
        let to = |keys: &[&'static str], value: &str| {
            Treatment::Translated(keys.iter().map(|key| (*key, value.to_owned())).collect())
        };
        let refused = |why: &str| Treatment::Refused(why.to_owned());
        let (is, has_controller) = (
            |word: &str| value.eq_ignore_ascii_case(word),
            !self.get("controller.listener.names").is_empty(),
        );
        Some(match key {
            "listeners" if has_controller => self.listeners(value, is_auth_given),
            "advertised.listeners" if has_controller => self.split(
                ("advertised.listeners", "cluster.advertise"),
                list_items(value).map(str::to_owned),
            ),
            "socket.send.buffer.bytes" | "socket.receive.buffer.bytes" if is("-1") => {
                Treatment::NotNeeded
            }
            "log.cleaner.io.max.bytes.per.second"
                if value.parse::<f64>().is_ok_and(|it| it > 1e18) =>
            {
                Treatment::NotNeeded
            }
            _ if value.is_empty() => return None,
            "log.dir" if !self.get("log.dirs").is_empty() => Treatment::NotNeeded,
            "log.dir" | "log.dirs" => match Vec::from_iter(list_items(value))[..] {
                [dir] => to(&["data.dir"], dir),
                _ => refused("a node has one data directory; join the disks with RAID or LVM"),
            },
            "broker.id" if is("-1") || value == self.get("node.id") => Treatment::NotNeeded,
            "broker.id" => to(&["node.id"], value),
            "broker.session.timeout.ms" => to(&["node.timeout.ms"], value),
            "log.message.timestamp.difference.max.ms" => {
                let keys = [
                    "log.message.timestamp.before.max.ms",
                    "log.message.timestamp.after.max.ms",
                ];
                to(
                    &Vec::from_iter(keys.into_iter().filter(|it| self.get(it).is_empty())),
                    value,
                )
            }
            "port" | "host.name" | "advertised.port" | "advertised.host.name" => {
                refused("write the address in listeners or advertised.listeners")
            }
            "process.roles" if is("controller") => refused("every node is a broker too"),
            "process.roles" => Treatment::NotNeeded,
            "controller.quorum.bootstrap.servers"
                if !self.get("controller.quorum.voters").is_empty() =>
            {
                Treatment::NotNeeded
            }
            "controller.quorum.voters" | "controller.quorum.bootstrap.servers" => self.quorum(),
            "controller.listener.names" | "inter.broker.listener.name" => {
                Self::between_nodes(self.protocol_of(list_items(value).next()?))
            }
            "security.inter.broker.protocol" => Self::between_nodes(value),
            "zookeeper.connect" => {
                let hosts = value.split('/').next()?;
                let is_local = hosts.parse().is_ok_and(|it: HostPort| it.is_loopback());
                let why = "each node would start a cluster of its own; set cluster.listen and seeds, or remove this line for a single node";
                // As in Kafka's stock file. Of several brokers, at most one passes for that.
                let is_stock = move |it: &Settings| is_local && it.node_id.0 == 0;
                requiring(move |it| is_stock(it) || !it.seeds.is_empty(), why)
            }
            "transaction.state.log.min.isr" => {
                let least = value.parse().unwrap_or(usize::MAX);
                let is_met = move |it: &Settings| {
                    let majority = it.transactions_topic_replicas / 2 + 1;
                    it.topic_defaults.min_insync_replicas.unwrap_or(majority) >= least
                };
                requiring(
                    is_met,
                    "the internal topics follow min.insync.replicas, which is lower",
                )
            }
            "authorizer.class.name"
                if value.ends_with(".StandardAuthorizer") || value.ends_with(".AclAuthorizer") =>
            {
                to(&["auth"], "sasl")
            }
            "authorizer.class.name" => refused(NO_CLASSES),
            "ssl.keystore.location" if self.is_pem("keystore") => {
                to(&["tls.cert", "tls.key"], value)
            }
            "ssl.keystore.location" => requiring(
                |it| it.tls_cert.is_some(),
                "only PEM is read; export it with `openssl pkcs12 -nodes`, and set tls.cert and tls.key",
            ),
            "ssl.truststore.location" if self.is_pem("truststore") => {
                let is_for_clients = self
                    .get("ssl.client.auth")
                    .to_ascii_lowercase()
                    .starts_with("req");
                to(
                    &[if is_for_clients {
                        "tls.client.ca"
                    } else {
                        "tls.cluster.ca"
                    }],
                    value,
                )
            }
            "ssl.truststore.location" => requiring(
                |it| it.tls_client_ca.is_some() || it.tls_cluster_ca.is_some(),
                "only PEM is read; export it with `keytool -list -rfc`, and set tls.client.ca or tls.cluster.ca",
            ),
            "ssl.client.auth" if is("none") => Treatment::NotNeeded,
            "ssl.client.auth" if is("requested") => to(&["tls.client.cert"], "optional"),
            "ssl.client.auth" => Treatment::Requires(Box::new(|it| {
                let is_met = it.tls_client_ca.is_some() && it.needs_client_cert;
                (!is_met)
                    .then(|| "client certificates are checked only with tls.client.ca".to_owned())
            })),
            "ssl.enabled.protocols" if value.contains("TLSv1.2") => Treatment::NotNeeded,
            "ssl.enabled.protocols" => refused("TLS 1.2 cannot be turned off"),
            "sasl.jaas.config" if value.split_whitespace().any(|it| it.starts_with("user_")) => {
                refused(
                    "remove this line, set admin.user and admin.password.file, and create the other users with `ringmill user set`",
                )
            }
            "sasl.jaas.config" => Treatment::NotNeeded,
            _ => return self.of_listener(key, value),
        })
    }

    /// `listener.name.LISTENER.[MECHANISM.]SETTING`. Here, all listeners share their settings.
    fn of_listener(&self, key: &str, value: &str) -> Option<Treatment> {
        let (_, rest) = key.strip_prefix("listener.name.")?.split_once('.')?;
        let setting = rest.find(".sasl.").map_or(rest, |dot| &rest[dot + 1..]);
        Some(
            match self
                .translate(setting, value, true)
                .or_else(|| otherwise(setting, value))
            {
                None | Some(Treatment::Translated(_)) => Treatment::Refused(format!(
                    "all listeners share their settings; set {}",
                    setting.escape_debug()
                )),
                Some(treatment) => treatment,
            },
        )
    }
}

/// For a key that is neither ours nor translated. `None` if it is not Kafka's either.
pub(super) fn otherwise(key: &str, value: &str) -> Option<Treatment> {
    if NOT_NEEDED.split_whitespace().any(|it| matches(it, key)) {
        return Some(Treatment::NotNeeded);
    }
    let Some((_, honoured, why)) = FIXED.iter().find(|it| matches(it.0, key)) else {
        // With no value, a setting that is translated asks for nothing.
        let is_translated = value.is_empty() && KafkaFile(&[]).translate(key, "x", true).is_some();
        return is_translated.then_some(Treatment::NotNeeded);
    };
    let is_honoured = |end: &str| {
        value
            .to_ascii_lowercase()
            .ends_with(&end.to_ascii_lowercase())
    };
    Some(
        match value.is_empty() || honoured.is_some_and(is_honoured) {
            true => Treatment::NotNeeded,
            false => Treatment::Refused((*why).to_owned()),
        },
    )
}
