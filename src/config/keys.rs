//! Every setting. The comment above each is its help, in DescribeConfigs and in the manual.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tracing::Level;

use super::HostPort;
use super::address::Address;
use super::format::{
    Boolean, Choice, Cleanup, CpuList, FilePath, Format, Integer, Label, Or, Ratio, Replicas, Url,
};
use super::listeners::{ADVERTISED, ByListener, LISTENING, PROTOCOLS, Security};
use super::lists::{
    CountByAddress, Hosts, Mechanisms, Names, ReplicaList, Seeds, Throttled, Users,
};
use super::principal_rules::{PrincipalRules, Rules};
use super::remote::{StoreEndpoint, StoreUrl};
use super::size::{GIB, KIB, MIB, Size};
use super::table::{Key, settings};
use super::time::{micros, millis, minutes, seconds};
use crate::wire::BrokerId;
use crate::wire::batch::Compression;

pub(super) const INT_MAX: i64 = i32::MAX as i64;
const YEAR_MS: i64 = 365 * 24 * 60 * 60 * 1000;

/// When an append is acknowledged and shown to consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Once it would survive a power cut.
    Synced,
    /// Once it would survive `kill -9`.
    Written,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    IoUring,
    Epoll,
}

/// With neither, every record is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    /// Old segments are deleted by age and size.
    pub delete: bool,
    /// A record is dropped once a later one has its key.
    pub compact: bool,
}

const LEVELS: Choice<Level> = Choice(&[
    ("error", Level::ERROR),
    ("warn", Level::WARN),
    ("info", Level::INFO),
    ("debug", Level::DEBUG),
    ("trace", Level::TRACE),
]);

const DRIVERS: Choice<Driver> = Choice(&[("io_uring", Driver::IoUring), ("epoll", Driver::Epoll)]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterTls {
    Required,
    Optional,
    Off,
}

const CLUSTER_TLS: Choice<ClusterTls> = Choice(&[
    ("required", ClusterTls::Required),
    ("optional", ClusterTls::Optional),
    ("off", ClusterTls::Off),
]);

const LOG_FORMATS: Choice<bool> = Choice(&[("text", false), ("json", true)]);

const AUTHENTICATIONS: Choice<bool> = Choice(&[("none", false), ("sasl", true)]);

const CLIENT_CERTS: Choice<bool> = Choice(&[("required", true), ("optional", false)]);

const DURABILITIES: Choice<Durability> = Choice(&[
    ("synced", Durability::Synced),
    ("written", Durability::Written),
]);

const TIMESTAMP_TYPES: Choice<bool> = Choice(&[("CreateTime", false), ("LogAppendTime", true)]);

const CODECS: Choice<Option<Compression>> = Choice(&[
    ("producer", None),
    ("uncompressed", Some(Compression::None)),
    ("gzip", Some(Compression::Gzip)),
    ("snappy", Some(Compression::Snappy)),
    ("lz4", Some(Compression::Lz4)),
    ("zstd", Some(Compression::Zstd)),
]);

settings! {
    /// One broker's settings, fixed while it runs.
    #[derive(Clone, Debug)]
    pub struct Settings in BROKER_KEYS {
        /// Where the logs and metadata are kept. It is created if missing.
        data_dir: PathBuf = "data.dir", FilePath, "./data";
        /// Where Kafka clients connect. Port 0 picks a free port.
        listen: HostPort = "listen", Address::Local, "127.0.0.1:9092";
        /// The address advertised to clients. With `auto`, it follows `listen`.
        advertise: Option<HostPort> = "advertise", Or("auto", Address::Reachable), "auto";
        /// Named Kafka listeners, each with its own addresses and security protocol. They replace
        /// `listen` unless that is set too.
        listeners: Vec<(String, HostPort)> = "listeners", LISTENING, "";
        /// The address that each listener advertises to clients, if it differs from the one it
        /// listens on.
        advertised_listeners: Vec<(String, HostPort)> = "advertised.listeners", ADVERTISED, "";
        /// The security protocol of each listener that is not named after a protocol. A listener
        /// without an entry follows `tls.cert` and `auth`.
        listener_protocols: Vec<(String, Security)> =
            "listener.security.protocol.map", ByListener(":", PROTOCOLS), "";
        /// Where the HTTP API, the console, health probes and metrics are served. Port 0 picks a free port.
        http: Option<HostPort> = "http", Or("off", Address::Local), "127.0.0.1:8082";
        /// Extra host names that HTTP clients may use, besides those in the broker's addresses.
        /// Names without a dot need no entry.
        http_allowed_hosts: Vec<String> = "http.allowed.hosts", Hosts, "";
        /// The node's certificate, followed by its intermediate certificates, in PEM form. If set,
        /// every port uses TLS unless its listener's protocol says otherwise.
        tls_cert: Option<PathBuf> = "tls.cert", Or("none", FilePath), "none";
        /// The certificate's private key, in PEM form.
        tls_key: Option<PathBuf> = "tls.key", Or("none", FilePath), "none";
        /// The CAs that sign client certificates. If set, clients must present a certificate.
        tls_client_ca: Option<PathBuf> = "tls.client.ca", Or("none", FilePath), "none";
        /// With `optional`, clients that authenticate by password need no certificate.
        needs_client_cert: bool = "tls.client.cert", CLIENT_CERTS, "required";
        /// The CAs that sign other nodes' certificates. With `auto`, the CAs in `tls.client.ca` and
        /// this node's own certificate are trusted.
        tls_cluster_ca: Option<PathBuf> = "tls.cluster.ca", Or("auto", FilePath), "auto";
        /// Certificate revocation lists, in PEM form. They apply to clients and to other nodes.
        tls_crl: Option<PathBuf> = "tls.crl", Or("none", FilePath), "none";
        /// How a client certificate's subject becomes a user name. The first rule that matches
        /// applies, and `DEFAULT` keeps the subject.
        principal_rules: PrincipalRules = "ssl.principal.mapping.rules", Rules, "DEFAULT";
        /// With `sasl`, every client must authenticate, and ACLs are enforced. The broker refuses
        /// to listen beyond loopback without authentication, unless this is explicitly set to
        /// `none`.
        needs_login: bool = "auth", AUTHENTICATIONS, "none";
        /// A super user that is defined here, and not stored in the metadata.
        admin_user: Option<String> = "admin.user", Or("none", Label), "none";
        /// A file with the password of `admin.user`.
        admin_password_file: Option<PathBuf> = "admin.password.file", Or("none", FilePath), "none";
        /// Additional super users, who are exempt from ACLs.
        super_users: Vec<String> = "super.users", Users, "";
        /// The SASL mechanisms that clients may use. HTTP takes passwords or tokens only if one of
        /// these does. OAUTHBEARER also needs the next setting.
        sasl_mechanisms: Vec<String> =
            "sasl.enabled.mechanisms", Mechanisms, "SCRAM-SHA-256,SCRAM-SHA-512,PLAIN,OAUTHBEARER";
        /// Where the token issuer publishes its keys. Setting it turns on OAUTHBEARER, and bearer
        /// tokens over HTTP.
        jwks_url: Option<String> = "sasl.oauthbearer.jwks.endpoint.url", Or("none", Url), "none";
        /// How often the keys are fetched. A token with an unknown key also causes a fetch.
        jwks_refresh: Duration =
            "sasl.oauthbearer.jwks.endpoint.refresh.ms", millis(100, YEAR_MS), "3600000";
        /// The `iss` claim that a token must have.
        token_issuer: Option<String> = "sasl.oauthbearer.expected.issuer", Or("none", Label), "none";
        /// A token's `aud` claim must include one of these.
        token_audiences: Vec<String> = "sasl.oauthbearer.expected.audience", Names, "";
        /// The claim that holds the user name.
        token_user_claim: String = "sasl.oauthbearer.sub.claim.name", Label, "sub";
        /// How long before its `nbf` time a token is accepted. No token is accepted after it expires.
        token_clock_skew_seconds: u64 = "sasl.oauthbearer.clock.skew.seconds", seconds(0, 86_400), "30";
        /// How soon a SASL client must authenticate again, or lose its connection. With 0, only when
        /// its token expires.
        reauthentication_interval: Option<Duration> =
            "connections.max.reauth.ms", Or("0", millis(1, YEAR_MS)), "0";
        /// A file with the shared secret that nodes use to authenticate each other. With `auto`,
        /// the password of `admin.user`, if there is one.
        cluster_secret_file: Option<PathBuf> = "cluster.secret.file", Or("auto", FilePath), "auto";
        /// A file with another secret that this node accepts and tries, while the cluster changes its
        /// secret. With `none`, it also talks to nodes that have no secret.
        cluster_fallback_secret_file: Option<PathBuf> =
            "cluster.secret.fallback.file", Or("off", FilePath), "off";
        /// Whether nodes use TLS with each other, if they have a certificate. With `optional`, this
        /// node also talks to nodes that do not, while the cluster turns it on or off.
        cluster_tls: ClusterTls = "cluster.tls", CLUSTER_TLS, "required";
        /// Writes are refused while free disk space is below this. With `auto`, the size of all
        /// journals plus 64MiB, at most an eighth of the filesystem.
        disk_reserve_bytes: Option<u64> =
            "disk.reserve.bytes", Or("auto", Size(4 * MIB, i64::MAX)), "auto";
        /// Where tiered topics and restore points are stored. Give every node the same, and no other
        /// cluster.
        remote_url: Option<String> = "remote.storage.url", Or("none", StoreUrl), "none";
        /// Kafka's switch for a broker. If true, `remote.storage.url` must be set, which alone turns
        /// tiered storage on.
        remote_system: bool = "remote.log.storage.system.enable", Boolean, "false";
        /// The server of an object store other than the cloud's own.
        remote_endpoint: Option<String> = "remote.storage.endpoint", Or("auto", StoreEndpoint), "auto";
        /// How often a restore point is made, with all that is new in the tiered topics.
        remote_upload_interval: Duration = "remote.upload.interval.ms", millis(50, 86_400_000), "60000";
        /// How far back a restore can go. What is deleted stays in the store for this long.
        remote_history: Duration = "remote.restore.history.ms", millis(100, YEAR_MS), "86400000";
        /// How shards reach sockets and the disk. With `auto`, io_uring if the system allows it.
        io_driver: Option<Driver> = "io.driver", Or("auto", DRIVERS), "auto";
        /// How many shards run. With `auto`, one for each CPU in use.
        shards: Option<usize> = "shards", Or("auto", Integer(1, 1024)), "auto";
        /// The CPUs that shards are pinned to. With `auto`, shards are pinned only if there is one
        /// for each CPU that the process may use, and no CPU quota below that.
        cpus: Option<Vec<usize>> = "cpus", Or("auto", CpuList), "auto";
        /// The memory budget of the whole broker, divided evenly among the shards. Each needs 32MiB.
        /// With `auto`, a quarter of the machine's memory, at most 1GiB a shard.
        memory: Option<usize> = "memory", Or("auto", Size(32 * MIB, i64::MAX)), "auto";
        /// This broker's id.
        node_id: BrokerId = "node.id", Integer(0, INT_MAX), "1";
        /// Where the other nodes of a cluster connect. With `off`, the node runs standalone.
        cluster_listen: Option<HostPort> = "cluster.listen", Or("off", Address::Local), "off";
        /// The address advertised to other nodes. With `auto`, it is `cluster.listen`, or this
        /// node's entry in `seeds` if that is a wildcard address.
        cluster_advertise: Option<HostPort> =
            "cluster.advertise", Or("auto", Address::Reachable), "auto";
        /// The cluster addresses of the initial voters, which bootstrap the cluster. Give every
        /// node the same list.
        seeds: Vec<HostPort> = "seeds", Seeds, "";
        /// How long a node may miss heartbeats before its partitions fail over. The heartbeat
        /// interval and the quorum's election timeouts are fractions of this.
        node_timeout: Duration = "node.timeout.ms", millis(200, 600_000), "2000";
        /// How long a responsive follower may lag before it is removed from the ISR.
        replica_lag_max: Duration = "replica.lag.time.max.ms", millis(200, INT_MAX), "30000";
        /// Whether the controller moves leadership back to each partition's preferred leader.
        leader_rebalance: bool = "auto.leader.rebalance.enable", Boolean, "true";
        /// How often the controller looks for preferred leaders that do not lead. A node that has
        /// restarted does not wait for this.
        leader_rebalance_seconds: u64 =
            "leader.imbalance.check.interval.seconds", seconds(1, INT_MAX), "300";
        /// Whether the controller moves replicas by itself: to new nodes, off filling disks and off
        /// dead nodes.
        replica_rebalance: bool = "auto.replica.rebalance.enable", Boolean, "true";
        /// How often nodes report their load, and the controller plans moves.
        replica_rebalance_interval: Duration =
            "replica.rebalance.interval.ms", millis(50, INT_MAX), "10000";
        /// How long a node must be down before its replicas are made again on other nodes.
        replica_rebalance_node_timeout: Duration =
            "replica.rebalance.node.timeout.ms", millis(100, YEAR_MS), "1800000";
        /// The bytes a second that a node sends to new replicas. With `auto`, moves yield to clients.
        replica_rebalance_rate: Option<u64> =
            "replica.rebalance.throttled.rate", Or("auto", Size(KIB, i64::MAX)), "auto";
        /// The node's rack. Replicas are spread over racks, and consumers may fetch from a replica
        /// in their own rack.
        rack: Option<String> = "rack" | "broker.rack", Or("none", Label), "none";
        /// The lowest severity that is logged to standard error.
        log_level: Level = "log.level", LEVELS, "info";
        /// With `json`, each message is one JSON object on a line.
        logs_json: bool = "log.format", LOG_FORMATS, "text";
        /// The default number of partitions for a new topic.
        num_partitions: i32 = "num.partitions", Integer(1, 100_000), "1";
        /// The default replication factor for a new topic. With -1, three, or the number of nodes
        /// if that is lower. Internal topics have their own settings.
        default_replication_factor: i16 = "default.replication.factor", Replicas, "-1";
        /// Whether a client's request for a missing topic may create it.
        auto_create_topics: bool = "auto.create.topics.enable", Boolean, "true";
        /// Whether topics may be deleted.
        delete_topic_enable: bool = "delete.topic.enable", Boolean, "true";
        /// How often segments are checked against retention.
        retention_check_interval: Duration =
            "log.retention.check.interval.ms", millis(1, YEAR_MS), "300000";
        /// How often a checkpoint is written. Recovery reads only data written after the last
        /// checkpoint.
        checkpoint_interval: Duration =
            "log.flush.offset.checkpoint.interval.ms", millis(1, INT_MAX), "60000";
        /// How long a partition keeps the state of an idle idempotent producer.
        producer_id_expiration: Duration =
            "producer.id.expiration.ms", millis(1, INT_MAX), "86400000";
        /// The largest request. The limit is never above 11% of `memory`.
        request_bytes_max: usize = "socket.request.max.bytes", Size(KIB, GIB), "100MiB";
        /// The most record bytes in one fetch response. A larger first batch is still sent whole.
        fetch_bytes_max: usize = "fetch.max.bytes", Size(KIB, INT_MAX), "55MiB";
        /// The most Kafka and text connections open at once.
        connections_max: usize = "max.connections", Integer(1, INT_MAX), "10000";
        /// The most Kafka and HTTP connections from one address.
        connections_per_address_max: usize =
            "max.connections.per.ip", Integer(0, INT_MAX), "2147483647";
        /// Other limits than `max.connections.per.ip`, for some addresses.
        connections_max_by_address: BTreeMap<IpAddr, usize> =
            "max.connections.per.ip.overrides", CountByAddress, "";
        /// The most Kafka and text connections accepted in a second. Further ones wait.
        connection_rate_max: u64 = "max.connection.creation.rate", Integer(1, INT_MAX), "2147483647";
        /// How long a connection may be idle before it is closed.
        connection_idle_max: Duration = "connections.max.idle.ms", millis(1, YEAR_MS), "600000";
        /// How long the rest of a request may take to arrive, or a response may stay unread, before
        /// the connection is closed. It is also the idle timeout for HTTP connections.
        connection_stall_max: Duration = "connections.max.stall.ms", millis(1, YEAR_MS), "30000";
        /// How long an idle shard polls for work before it sleeps.
        shard_spin: Duration = "shard.spin.us", micros(0, 100_000), "0";
        /// How often the shards' loads are compared, so that hot partitions and their connections
        /// can move between them. With `off`, neither moves.
        balance_interval: Option<Duration> =
            "shard.balance.interval.ms", Or("off", millis(10, YEAR_MS)), "1000";
        /// The send buffer of each Kafka connection. With `auto`, the kernel sizes it.
        socket_send_bytes: Option<usize> =
            "socket.send.buffer.bytes", Or("auto", Size(4 * KIB, GIB)), "auto";
        /// The receive buffer of each Kafka connection. With `auto`, the kernel sizes it.
        socket_receive_bytes: Option<usize> =
            "socket.receive.buffer.bytes", Or("auto", Size(4 * KIB, GIB)), "auto";
        /// The size of each shard's cache of recent records. The limit is 24% of the shard's
        /// memory, which is also what `auto` gives.
        tail_cache_bytes: Option<usize> =
            "tail.cache.bytes", Or("auto", Size(6 * MIB, i64::MAX)), "auto";
        /// A partition writes to its segment once this much is buffered. One write can be up to
        /// four times this size.
        segment_write_bytes: usize = "segment.write.bytes", Size(64 * KIB, MIB), "1MiB";
        /// The most writes to segments that a shard has in flight.
        segment_write_depth: usize = "segment.write.depth", Integer(1, 256), "256";
        /// The minimum time between the starts of two journal writes.
        journal_linger: Duration = "journal.linger.us", micros(0, 100_000), "0";
        /// The size of each shard's journal. With `auto`, half the shard's memory, at most 256MiB.
        journal_bytes: Option<usize> = "journal.bytes", Or("auto", Size(8 * MIB, 4 * GIB)), "auto";
        /// A partition with this much data pending writes it straight to its segment, bypassing the
        /// journal.
        journal_bypass_bytes: usize = "journal.bypass.bytes", Size(4 * KIB, MIB), "64KiB";
        /// A shard with at most this much data pending adds it to another shard's journal write, if
        /// one is under way. With 0, each shard writes only its own journal.
        journal_share_bytes: usize = "journal.share.bytes", Size(0, 256 * KIB), "32KiB";
        /// The size of one disk read for a lagging consumer.
        read_ahead_bytes: usize = "fetch.read.ahead.bytes", Size(64 * KIB, 2 * MIB), "1MiB";
        /// Record ranges of at least this size are spliced to the socket. Smaller ranges are sent
        /// in one vectored write.
        splice_bytes_min: usize = "fetch.splice.min.bytes", Size(4 * KIB, INT_MAX), "64KiB";
        /// How long a fetch session must be idle before it may be evicted to make room for another.
        fetch_session_idle_min: Duration = "fetch.session.eviction.ms", millis(0, YEAR_MS), "120000";
        /// How long the log cleaner sleeps when no partition needs compaction.
        cleaner_backoff: Duration = "log.cleaner.backoff.ms", millis(1, YEAR_MS), "15000";
        /// How long the log cleaner pauses after each 32KiB of work while clients are active.
        cleaner_rest: Duration = "log.cleaner.rest.us", micros(0, 1_000_000), "500";
        /// The most bytes a second that the log cleaner reads and writes, over all shards.
        cleaner_bytes_per_second: Option<u64> =
            "log.cleaner.io.max.bytes.per.second", Or("unlimited", Size(KIB, i64::MAX)), "unlimited";
        /// How long an empty classic group waits for more members before its first rebalance.
        group_initial_rebalance_delay: Duration =
            "group.initial.rebalance.delay.ms", millis(0, INT_MAX), "50";
        /// The shortest session timeout that a member of a classic group may ask for.
        group_session_timeout_min: Duration =
            "group.min.session.timeout.ms", millis(1, INT_MAX), "6000";
        /// The longest session timeout that a member of a classic group may ask for.
        group_session_timeout_max: Duration =
            "group.max.session.timeout.ms", millis(1, INT_MAX), "1800000";
        /// The most members of a classic group.
        group_size_max: usize = "group.max.size", Integer(1, INT_MAX), "10000";
        /// The largest subscription or assignment of one member of a group.
        group_member_metadata_bytes_max: usize =
            "group.member.metadata.max.bytes", Size(KIB, INT_MAX), "1MiB";
        /// How long a member of a consumer group (KIP-848) may go without a heartbeat before it is
        /// removed.
        consumer_session_timeout: Duration =
            "group.consumer.session.timeout.ms", millis(1, INT_MAX), "45000";
        /// How often the members of a consumer group (KIP-848) are told to send a heartbeat.
        consumer_heartbeat_interval: Duration =
            "group.consumer.heartbeat.interval.ms", millis(1, INT_MAX), "5000";
        /// The shortest `consumer.session.timeout.ms` that a group may be given.
        consumer_session_timeout_min: Duration =
            "group.consumer.min.session.timeout.ms", millis(1, INT_MAX), "45000";
        /// The longest `consumer.session.timeout.ms` that a group may be given.
        consumer_session_timeout_max: Duration =
            "group.consumer.max.session.timeout.ms", millis(1, INT_MAX), "60000";
        /// The shortest `consumer.heartbeat.interval.ms` that a group may be given.
        consumer_heartbeat_interval_min: Duration =
            "group.consumer.min.heartbeat.interval.ms", millis(1, INT_MAX), "5000";
        /// The longest `consumer.heartbeat.interval.ms` that a group may be given.
        consumer_heartbeat_interval_max: Duration =
            "group.consumer.max.heartbeat.interval.ms", millis(1, INT_MAX), "15000";
        /// The most members of a consumer group (KIP-848).
        consumer_group_size_max: usize = "group.consumer.max.size", Integer(1, INT_MAX), "10000";
        /// How long a member of a share group may go without a heartbeat before it is removed.
        share_session_timeout: Duration =
            "group.share.session.timeout.ms", millis(1, INT_MAX), "45000";
        /// The least that a group may set as its `share.session.timeout.ms`.
        share_session_timeout_least: Duration =
            "group.share.min.session.timeout.ms", millis(1, INT_MAX), "45000";
        /// The most that a group may set as its `share.session.timeout.ms`.
        share_session_timeout_most: Duration =
            "group.share.max.session.timeout.ms", millis(1, INT_MAX), "60000";
        /// How often the members of a share group are told to send a heartbeat.
        share_heartbeat_interval: Duration =
            "group.share.heartbeat.interval.ms", millis(1, INT_MAX), "5000";
        /// The least that a group may set as its `share.heartbeat.interval.ms`.
        share_heartbeat_interval_least: Duration =
            "group.share.min.heartbeat.interval.ms", millis(1, INT_MAX), "5000";
        /// The most that a group may set as its `share.heartbeat.interval.ms`.
        share_heartbeat_interval_most: Duration =
            "group.share.max.heartbeat.interval.ms", millis(1, INT_MAX), "15000";
        /// How long a member may hold a record before it is delivered again.
        share_lock_duration: Duration =
            "group.share.record.lock.duration.ms", millis(1000, 3_600_000), "30000";
        /// The least that a group may set as its `share.record.lock.duration.ms`.
        share_lock_duration_least: Duration =
            "group.share.min.record.lock.duration.ms", millis(1000, 3_600_000), "15000";
        /// The most that a group may set as its `share.record.lock.duration.ms`.
        share_lock_duration_most: Duration =
            "group.share.max.record.lock.duration.ms", millis(1000, 3_600_000), "60000";
        /// How often a record is delivered before the group gives up on it.
        share_delivery_count_max: usize =
            "group.share.delivery.count.limit", Integer(2, 25), "5";
        /// The least that a group may set as its `share.delivery.count.limit`.
        share_delivery_count_max_least: usize =
            "group.share.min.delivery.count.limit", Integer(2, 25), "2";
        /// The most that a group may set as its `share.delivery.count.limit`.
        share_delivery_count_max_most: usize =
            "group.share.max.delivery.count.limit", Integer(2, 25), "10";
        /// How many records of one partition the members of a share group may hold together.
        share_locks_max: usize =
            "group.share.partition.max.record.locks", Integer(100, 10_000), "2000";
        /// The least that a group may set as its `share.partition.max.record.locks`.
        share_locks_max_least: usize =
            "group.share.min.partition.max.record.locks", Integer(100, 10_000), "100";
        /// The most that a group may set as its `share.partition.max.record.locks`.
        share_locks_max_most: usize =
            "group.share.max.partition.max.record.locks", Integer(100, 10_000), "4000";
        /// The most members of a share group.
        share_group_size_max: usize =
            "group.share.max.size", Integer(1, 10_000), "1000";
        /// The most share sessions on this node. A member has one with each leader of its partitions.
        share_sessions_max: usize =
            "group.share.max.share.sessions", Integer(1, INT_MAX), "2000";
        /// Whether a share group's dead-letter topic is created when it is first needed.
        creates_dead_letter_topics: bool =
            "errors.deadletterqueue.auto.create.topics.enable", Boolean, "false";
        /// What the name of a dead-letter topic must start with. Empty allows any name.
        dead_letter_prefix: Option<String> =
            "errors.deadletterqueue.topic.name.prefix", Or("", Label), "dlq.";
        /// The largest metadata string in an offset commit.
        offset_metadata_bytes_max: usize = "offset.metadata.max.bytes", Size(0, 32767), "4096";
        /// How long committed offsets are kept once their group is empty, or no longer subscribes
        /// to their topic.
        offsets_retention: Duration = "offsets.retention.minutes", minutes(1, INT_MAX), "10080";
        /// How often the coordinator checks for expired offsets.
        offsets_retention_check_interval: Duration =
            "offsets.retention.check.interval.ms", millis(1, YEAR_MS), "600000";
        /// The partitions that `__consumer_offsets` is created with. With `auto`, 50 or twice the
        /// cluster's shards, whichever is more.
        offsets_topic_partitions: Option<i32> =
            "offsets.topic.num.partitions", Or("auto", Integer(1, 100_000)), "auto";
        /// The replication factor of `__consumer_offsets`. With too few nodes the topic starts with
        /// fewer replicas, and gains more as nodes join.
        offsets_topic_replicas: usize = "offsets.topic.replication.factor", Integer(1, 32_767), "3";
        /// The `segment.bytes` that `__consumer_offsets` is created with.
        offsets_topic_segment_bytes: u64 =
            "offsets.topic.segment.bytes", Size(KIB, INT_MAX), "100MiB";
        /// The longest timeout that a producer may ask for its transactions.
        transaction_timeout_max_ms: i32 = "transaction.max.timeout.ms", millis(1, INT_MAX), "900000";
        /// How long a transactional id is remembered after its last transaction.
        transactional_id_expiration: Duration =
            "transactional.id.expiration.ms", millis(1, INT_MAX), "604800000";
        /// How often the coordinator checks for expired transactional ids.
        transactional_id_check_interval: Duration =
            "transaction.remove.expired.transaction.cleanup.interval.ms",
            millis(1, INT_MAX), "3600000";
        /// The partitions that `__transaction_state` is created with. With `auto`, 50 or twice the
        /// cluster's shards, whichever is more.
        transactions_topic_partitions: Option<i32> =
            "transaction.state.log.num.partitions", Or("auto", Integer(1, 100_000)), "auto";
        /// The replication factor of `__transaction_state`. With too few nodes the topic starts
        /// with fewer replicas, and gains more as nodes join.
        transactions_topic_replicas: usize =
            "transaction.state.log.replication.factor", Integer(1, 32_767), "3";
        /// The `segment.bytes` that `__transaction_state` is created with.
        transactions_topic_segment_bytes: u64 =
            "transaction.state.log.segment.bytes", Size(KIB, INT_MAX), "100MiB";
    }
    with {
        /// The defaults for settings that a topic does not override.
        pub topic_defaults: TopicConfig,
        /// The names of the keys that were set, even if to their defaults.
        pub(crate) given: BTreeSet<&'static str>,
    }
}

settings! {
    /// The effective settings of one topic.
    #[derive(Clone, Debug, PartialEq)]
    pub struct TopicConfig in TOPIC_KEYS {
        /// When a record is acknowledged and shown to consumers: `synced` once it would survive a
        /// power cut, `written` once it would survive `kill -9`.
        durability: Durability = "durability", DURABILITIES, "synced";
        /// The most records that may be unsynced. Any value below the default sets the topic's
        /// durability to `synced`.
        flush_messages: i64 =
            "flush.messages" | "log.flush.interval.messages",
            Integer(1, i64::MAX), "9223372036854775807";
        /// The longest that a record may be unsynced. Any value below the default sets the topic's
        /// durability to `synced`.
        flush_ms: i64 =
            "flush.ms" | "log.flush.interval.ms", millis(0, i64::MAX), "9223372036854775807";
        /// What happens to old records: `delete` applies retention, and `compact` keeps the last
        /// record of each key.
        cleanup_policy: CleanupPolicy = "cleanup.policy" | "log.cleanup.policy", Cleanup, "delete";
        /// A segment is deleted once its newest record is this old. With -1, never.
        retention_ms: Option<i64> =
            "retention.ms" | "log.retention.ms", Or("-1", millis(0, i64::MAX)), "604800000";
        /// A partition's oldest segment is deleted if at least this much data would remain. With
        /// -1, there is no size limit.
        retention_bytes: Option<u64> =
            "retention.bytes" | "log.retention.bytes", Or("-1", Size(0, i64::MAX)), "-1";
        /// How long compaction keeps a tombstone, the record that deletes a key.
        delete_retention_ms: i64 =
            "delete.retention.ms" | "log.cleaner.delete.retention.ms",
            millis(0, i64::MAX), "86400000";
        /// A record is not compacted until it is this old.
        min_compaction_lag_ms: i64 =
            "min.compaction.lag.ms" | "log.cleaner.min.compaction.lag.ms", millis(0, i64::MAX), "0";
        /// A partition is compacted once it has an uncompacted record this old.
        max_compaction_lag_ms: i64 =
            "max.compaction.lag.ms" | "log.cleaner.max.compaction.lag.ms",
            millis(1, i64::MAX), "9223372036854775807";
        /// A partition is compacted once this share of its closed segments is uncompacted.
        min_cleanable_dirty_ratio: f64 =
            "min.cleanable.dirty.ratio" | "log.cleaner.min.cleanable.ratio", Ratio, "0.5";
        /// A new segment starts before the current one would exceed this size.
        segment_bytes: u64 = "segment.bytes" | "log.segment.bytes", Size(KIB, INT_MAX), "1GiB";
        /// A new segment starts once the current one is this old.
        segment_ms: i64 = "segment.ms" | "log.roll.ms", millis(1, i64::MAX), "604800000";
        /// The most random jitter that each partition subtracts from `segment.ms`.
        segment_jitter_ms: i64 =
            "segment.jitter.ms" | "log.roll.jitter.ms", millis(0, i64::MAX), "0";
        /// A tuning hint for Kafka's indexes. It has no effect.
        segment_index_bytes: u64 =
            "segment.index.bytes" | "log.index.size.max.bytes", Size(4, INT_MAX), "10MiB";
        /// A tuning hint for Kafka's indexes. It has no effect.
        index_interval_bytes: u64 =
            "index.interval.bytes" | "log.index.interval.bytes", Size(0, INT_MAX), "4096";
        /// A tuning hint for Kafka's segments. It has no effect.
        preallocate: bool = "preallocate" | "log.preallocate", Boolean, "false";
        /// How long a segment removed by retention or DeleteRecords stays in `trash/`. A restart
        /// deletes it early.
        file_delete_delay: Duration =
            "file.delete.delay.ms" | "log.segment.delete.delay.ms", millis(0, YEAR_MS), "0";
        /// Whether the topic's records are uploaded to `remote.storage.url`.
        remote_storage: bool = "remote.storage.enable", Boolean, "false";
        /// A segment that is uploaded leaves the disk once its newest record is this old. With -2,
        /// as `retention.ms`. With -1, never.
        local_retention_ms: i64 = "local.retention.ms" | "log.local.retention.ms", Integer(-2, i64::MAX), "-2";
        /// A segment that is uploaded leaves the disk if at least this much data would remain there.
        /// With -2, as `retention.bytes`. With -1, there is no size limit.
        local_retention_bytes: i64 = "local.retention.bytes" | "log.local.retention.bytes", Integer(-2, i64::MAX), "-2";
        /// A segment is uploaded once its newest record is this old. With -1, as
        /// `local.retention.ms`. Restore points cover a topic only if this or the next is 0.
        remote_copy_lag_ms: i64 = "remote.copy.lag.ms" | "log.remote.copy.lag.ms", Integer(-1, i64::MAX), "0";
        /// A segment is also uploaded once this much data follows it. With -1, as
        /// `local.retention.bytes`.
        remote_copy_lag_bytes: i64 = "remote.copy.lag.bytes" | "log.remote.copy.lag.bytes", Integer(-1, i64::MAX), "-1";
        /// Whether uploads stop. What is in the store stays readable.
        remote_copy_disable: bool = "remote.log.copy.disable", Boolean, "false";
        /// Whether `remote.storage.enable` may be turned off, which deletes the records that only the
        /// store has.
        remote_delete_on_disable: bool = "remote.log.delete.on.disable", Boolean, "false";
        /// Whether share groups may use this topic as their dead-letter topic.
        is_dead_letter_queue: bool = "errors.deadletterqueue.group.enable", Boolean, "false";
        /// The largest record in a compressed batch, measured after decompression.
        max_decompressed_record_bytes: i32 =
            "max.decompressed.message.bytes", Size(1, 2_147_483_639), "2147483639";
        /// The largest record batch, measured after compression.
        max_message_bytes: usize =
            "max.message.bytes" | "message.max.bytes", Size(0, INT_MAX), "1048588";
        /// Whether records keep the producer's timestamp or get the broker's.
        log_append_time: bool =
            "message.timestamp.type" | "log.message.timestamp.type", TIMESTAMP_TYPES, "CreateTime";
        /// How far a producer's timestamp may lie behind the broker's clock.
        timestamp_before_max_ms: i64 =
            "message.timestamp.before.max.ms" | "log.message.timestamp.before.max.ms",
            millis(0, i64::MAX), "9223372036854775807";
        /// How far a producer's timestamp may lie ahead of the broker's clock.
        timestamp_after_max_ms: i64 =
            "message.timestamp.after.max.ms" | "log.message.timestamp.after.max.ms",
            millis(0, i64::MAX), "3600000";
        /// The codec batches are stored in. With `producer`, each is stored as it was sent.
        compression: Option<Compression> = "compression.type", CODECS, "producer";
        /// The level at which the broker compresses to gzip.
        gzip_level: Option<i32> = "compression.gzip.level", Or("-1", Integer(1, 9)), "-1";
        /// The level at which the broker compresses to lz4. As in Kafka, 9 picks the fast compressor.
        lz4_level: i32 = "compression.lz4.level", Integer(1, 17), "9";
        /// The level at which the broker compresses to zstd. High levels slow the whole shard.
        zstd_level: i32 = "compression.zstd.level", Integer(-131_072, 22), "3";
        /// The smallest ISR that accepts a write with `acks=all`. With `auto`, a majority of the
        /// topic's replicas.
        min_insync_replicas: Option<usize> =
            "min.insync.replicas", Or("auto", Integer(1, INT_MAX)), "auto";
        /// Whether a replica that may lack acknowledged records can become leader when no other
        /// replica can.
        unclean_leader_election: bool = "unclean.leader.election.enable", Boolean, "false";
        /// The replicas that, as leaders, throttle replication to followers outside the ISR.
        leader_throttled: Throttled = "leader.replication.throttled.replicas", ReplicaList, "";
        /// The replicas that, as followers, are throttled while they are outside the ISR.
        follower_throttled: Throttled = "follower.replication.throttled.replicas", ReplicaList, "";
        /// The total bytes a second that a node's throttled leaders may send.
        leader_throttled_rate: u64 =
            "leader.replication.throttled.rate", Size(1, i64::MAX), "9223372036854775807";
        /// The total bytes a second that a node's throttled followers may receive.
        follower_throttled_rate: u64 =
            "follower.replication.throttled.rate", Size(1, i64::MAX), "9223372036854775807";
    }
}
