//! Every setting. The comment above each is its help, in DescribeConfigs and in the manual.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use tracing::Level;

use super::HostPort;
use super::address::Address;
use super::format::{
    Boolean, Choice, Cleanup, CpuList, FilePath, Format, Integer, Label, Never, Or, Ratio, Replicas,
};
use super::listeners::{ADVERTISED, ByListener, LISTENING, PROTOCOLS, Security};
use super::lists::{Hosts, ReplicaList, Seeds, Throttled, Users};
use super::size::{GIB, KIB, MIB, Size};
use super::table::{Key, settings};
use super::time::{micros, millis, minutes, seconds};
use crate::wire::batch::Compression;

const INT_MAX: i64 = i32::MAX as i64;
const YEAR_MS: i64 = 365 * 24 * 60 * 60 * 1000;

/// When an append is acknowledged and shown to consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Once it would survive a power cut.
    Synced,
    /// Once it would survive `kill -9`.
    Written,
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
        /// The address clients are told to use. With `auto`, it follows `listen`.
        advertise: Option<HostPort> = "advertise", Or("auto", Address::Reachable), "auto";
        /// Kafka listeners with names, each with its own addresses and security. They replace
        /// `listen` unless that is set too.
        listeners: Vec<(String, HostPort)> = "listeners", LISTENING, "";
        /// The address that each listener's clients are told to use, if it is not the one that it
        /// listens on.
        advertised_listeners: Vec<(String, HostPort)> = "advertised.listeners", ADVERTISED, "";
        /// The security of each listener that is not named after one. Without it, a listener
        /// follows `tls.cert` and `auth`.
        listener_protocols: Vec<(String, Security)> =
            "listener.security.protocol.map", ByListener(":", PROTOCOLS), "";
        /// Where the HTTP API, the console, health probes and metrics are served. Port 0 picks a free port.
        http: Option<HostPort> = "http", Or("off", Address::Local), "127.0.0.1:8082";
        /// The names with a dot that HTTP clients may use, besides those in the broker's addresses.
        http_allowed_hosts: Vec<String> = "http.allowed.hosts", Hosts, "";
        /// The node's certificate, and after it those that vouch for it, in PEM form. With one,
        /// every port speaks TLS, unless its listener says otherwise.
        tls_cert: Option<PathBuf> = "tls.cert", Or("none", FilePath), "none";
        /// The certificate's private key, in PEM form.
        tls_key: Option<PathBuf> = "tls.key", Or("none", FilePath), "none";
        /// The CAs of clients' certificates. With one, clients must have a certificate.
        tls_client_ca: Option<PathBuf> = "tls.client.ca", Or("none", FilePath), "none";
        /// With `optional`, clients that log in by password need no certificate.
        needs_client_cert: bool = "tls.client.cert", CLIENT_CERTS, "required";
        /// The CAs of other nodes' certificates. With `auto`, those of `tls.client.ca`, and this
        /// node's own certificate.
        tls_cluster_ca: Option<PathBuf> = "tls.cluster.ca", Or("auto", FilePath), "auto";
        /// With `sasl`, every client must say who it is, and may do only what ACLs allow. A port
        /// beyond loopback with no login is refused, unless this is set to `none` explicitly.
        needs_login: bool = "auth", AUTHENTICATIONS, "none";
        /// A user who may do everything, and is not stored in the metadata.
        admin_user: Option<String> = "admin.user", Or("none", Label), "none";
        /// A file with that user's password.
        admin_password_file: Option<PathBuf> = "admin.password.file", Or("none", FilePath), "none";
        /// Further users who may do everything.
        super_users: Vec<String> = "super.users", Users, "";
        /// A file with the secret by which nodes know each other. With `auto`, it is the admin's
        /// password, if there is one.
        cluster_secret_file: Option<PathBuf> = "cluster.secret.file", Or("auto", FilePath), "auto";
        /// Writes are refused while the disk has less free than this. With `auto`, the journals'
        /// size and 64MiB, at most an eighth of the filesystem.
        disk_reserve_bytes: Option<u64> =
            "disk.reserve.bytes", Or("auto", Size(4 * MIB, i64::MAX)), "auto";
        /// How many shards run. With `auto`, one for each CPU in use.
        shards: Option<usize> = "shards", Or("auto", Integer(1, 1024)), "auto";
        /// The CPUs that shards are pinned to. With `auto`, those that affinity and cgroup allow.
        cpus: Option<Vec<usize>> = "cpus", Or("auto", CpuList), "auto";
        /// The memory budget of the whole broker, divided evenly among the shards. Each needs 32MiB.
        /// With `auto`, a quarter of the machine's memory, at most 1GiB a shard.
        memory: Option<usize> = "memory", Or("auto", Size(32 * MIB, i64::MAX)), "auto";
        /// This broker's id.
        node_id: i32 = "node.id", Integer(0, INT_MAX), "1";
        /// Where the other nodes of a cluster connect. With `off`, the node stays alone.
        cluster_listen: Option<HostPort> = "cluster.listen", Or("off", Address::Local), "off";
        /// The address other nodes are told to use. With `auto`, it follows `cluster.listen`, or if
        /// that is a wildcard, the seed that is this node.
        cluster_advertise: Option<HostPort> =
            "cluster.advertise", Or("auto", Address::Reachable), "auto";
        /// The cluster addresses of the founding nodes. Every node has the same list.
        seeds: Vec<HostPort> = "seeds", Seeds, "";
        /// How long a node may be silent before its partitions move on without it. Heartbeats and
        /// the quorum's elections are timed as fractions of it.
        node_timeout: Duration = "node.timeout.ms", millis(200, 600_000), "2000";
        /// How long a follower that answers may lag before it leaves the in-sync replicas.
        replica_lag_max: Duration = "replica.lag.time.max.ms", millis(200, INT_MAX), "30000";
        /// Whether the controller gives partitions back to their preferred leaders.
        leader_rebalance: bool = "auto.leader.rebalance.enable", Boolean, "true";
        /// How often it does so.
        leader_rebalance_seconds: u64 =
            "leader.imbalance.check.interval.seconds", seconds(1, INT_MAX), "300";
        /// The node's rack. Replicas are spread over racks, and consumers may read within theirs.
        rack: Option<String> = "rack" | "broker.rack", Or("none", Label), "none";
        /// The least severe messages written to standard error.
        log_level: Level = "log.level", LEVELS, "info";
        /// With `json`, each message is one JSON object on a line.
        logs_json: bool = "log.format", LOG_FORMATS, "text";
        /// Partitions of a topic created without a count.
        num_partitions: i32 = "num.partitions", Integer(1, 100_000), "1";
        /// Replicas of a topic created without a count. With -1, up to three, as nodes allow.
        /// The internal topics have settings of their own.
        default_replication_factor: i16 = "default.replication.factor", Replicas, "-1";
        /// Whether a client's request for a missing topic may create it.
        auto_create_topics: bool = "auto.create.topics.enable", Boolean, "true";
        /// Whether topics may be deleted.
        delete_topic_enable: bool = "delete.topic.enable", Boolean, "true";
        /// How often segments are checked against retention.
        retention_check_interval: Duration =
            "log.retention.check.interval.ms", millis(1, YEAR_MS), "300000";
        /// How often a checkpoint is written. Recovery reads only what lies past the last one.
        checkpoint_interval: Duration =
            "log.flush.offset.checkpoint.interval.ms", millis(1, INT_MAX), "60000";
        /// How long a partition remembers an idempotent producer that sends nothing.
        producer_id_expiration: Duration =
            "producer.id.expiration.ms", millis(1, INT_MAX), "86400000";
        /// The largest request. A shard's share of `memory` may lower it.
        request_bytes_max: usize = "socket.request.max.bytes", Size(KIB, GIB), "100MiB";
        /// The most record bytes in one fetch reply. A larger first batch is still sent whole.
        fetch_bytes_max: usize = "fetch.max.bytes", Size(KIB, INT_MAX), "55MiB";
        /// The most Kafka and text connections open at once.
        connections_max: usize = "max.connections", Integer(1, INT_MAX), "10000";
        /// The most Kafka and HTTP connections from one address.
        connections_per_address_max: usize =
            "max.connections.per.ip", Integer(1, INT_MAX), "2147483647";
        /// How long a connection may be idle before it is closed.
        connection_idle_max: Duration = "connections.max.idle.ms", millis(1, YEAR_MS), "600000";
        /// How long the rest of a request may take to arrive, or a reply may lie unread, before
        /// the connection is closed. It also limits an idle HTTP connection.
        connection_stall_max: Duration = "connections.max.stall.ms", millis(1, YEAR_MS), "30000";
        /// How long an idle shard keeps looking for work before it sleeps.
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
        /// The most that each shard keeps of recent records. With `auto`, and at most, 24% of its
        /// memory.
        tail_cache_bytes: Option<usize> =
            "tail.cache.bytes", Or("auto", Size(6 * MIB, i64::MAX)), "auto";
        /// A partition with this much not yet in its segment writes it. One write takes up to four
        /// times as much.
        segment_write_bytes: usize = "segment.write.bytes", Size(64 * KIB, MIB), "1MiB";
        /// The most writes to segments that a shard has in flight.
        segment_write_depth: usize = "segment.write.depth", Integer(1, 256), "256";
        /// The least time from the start of one write to the journal to the start of the next.
        journal_linger: Duration = "journal.linger.us", micros(0, 100_000), "0";
        /// The size of each shard's journal. With `auto`, half the shard's memory, at most 256MiB.
        journal_bytes: Option<usize> = "journal.bytes", Or("auto", Size(8 * MIB, 4 * GIB)), "auto";
        /// A partition with this much waiting is written straight to its segment, not to the
        /// journal.
        journal_bypass_bytes: usize = "journal.bypass.bytes", Size(4 * KIB, MIB), "64KiB";
        /// How much one read from disk brings in for a consumer that is behind.
        read_ahead_bytes: usize = "fetch.read.ahead.bytes", Size(64 * KIB, 2 * MIB), "1MiB";
        /// Records are spliced to the socket from this size up. Smaller ranges go out in one
        /// vectored write.
        splice_bytes_min: usize = "fetch.splice.min.bytes", Size(4 * KIB, INT_MAX), "64KiB";
        /// How long a fetch session must be idle before it may be evicted to make room for another.
        fetch_session_idle_min: Duration = "fetch.session.eviction.ms", millis(0, YEAR_MS), "120000";
        /// How long the cleaner rests when no partition needs compacting.
        cleaner_backoff: Duration = "log.cleaner.backoff.ms", millis(1, YEAR_MS), "15000";
        /// How long compaction rests after each 32KiB of work while clients are active.
        cleaner_rest: Duration = "log.cleaner.rest.us", micros(0, 1_000_000), "500";
        /// The most that compaction reads and writes in a second, over all shards.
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
        /// How long a member of a consumer group (KIP-848) may be silent before it is removed.
        consumer_session_timeout: Duration =
            "group.consumer.session.timeout.ms", millis(1, INT_MAX), "45000";
        /// How often the members of a consumer group (KIP-848) are told to send a heartbeat.
        consumer_heartbeat_interval: Duration =
            "group.consumer.heartbeat.interval.ms", millis(1, INT_MAX), "5000";
        /// The most members of a consumer group (KIP-848).
        consumer_group_size_max: usize = "group.consumer.max.size", Integer(1, INT_MAX), "10000";
        /// The longest text that may be committed with an offset.
        offset_metadata_bytes_max: usize = "offset.metadata.max.bytes", Size(0, 32767), "4096";
        /// How long committed offsets are kept once their group is empty, or no longer reads
        /// their topic.
        offsets_retention: Duration = "offsets.retention.minutes", minutes(1, INT_MAX), "10080";
        /// How often expired offsets are looked for.
        offsets_retention_check_interval: Duration =
            "offsets.retention.check.interval.ms", millis(1, YEAR_MS), "600000";
        /// The partitions that `__consumer_offsets` is created with. With `auto`, 50 or twice the
        /// cluster's shards, whichever is more.
        offsets_topic_partitions: Option<i32> =
            "offsets.topic.num.partitions", Or("auto", Integer(1, 100_000)), "auto";
        /// The replicas of `__consumer_offsets`, as far as nodes allow. It is raised to this.
        offsets_topic_replicas: usize = "offsets.topic.replication.factor", Integer(1, 32_767), "3";
        /// The `segment.bytes` that `__consumer_offsets` is created with.
        offsets_topic_segment_bytes: u64 =
            "offsets.topic.segment.bytes", Size(KIB, INT_MAX), "100MiB";
        /// The longest timeout that a producer may ask for its transactions.
        transaction_timeout_max_ms: i32 = "transaction.max.timeout.ms", millis(1, INT_MAX), "900000";
        /// How long a transactional id is remembered after its last transaction.
        transactional_id_expiration: Duration =
            "transactional.id.expiration.ms", millis(1, INT_MAX), "604800000";
        /// How often expired transactional ids are looked for.
        transactional_id_check_interval: Duration =
            "transaction.remove.expired.transaction.cleanup.interval.ms",
            millis(1, INT_MAX), "3600000";
        /// The partitions that `__transaction_state` is created with. With `auto`, 50 or twice the
        /// cluster's shards, whichever is more.
        transactions_topic_partitions: Option<i32> =
            "transaction.state.log.num.partitions", Or("auto", Integer(1, 100_000)), "auto";
        /// The replicas of `__transaction_state`, as far as nodes allow. It is raised to this.
        transactions_topic_replicas: usize =
            "transaction.state.log.replication.factor", Integer(1, 32_767), "3";
        /// The `segment.bytes` that `__transaction_state` is created with.
        transactions_topic_segment_bytes: u64 =
            "transaction.state.log.segment.bytes", Size(KIB, INT_MAX), "100MiB";
    }
    with {
        /// What a topic gets where it sets nothing itself.
        pub topic_defaults: TopicConfig,
        /// The names of the keys that were set, even if to their defaults.
        pub(crate) given: BTreeSet<&'static str>,
    }
}

settings! {
    /// The rules in force for one topic.
    #[derive(Clone, Debug, PartialEq)]
    pub struct TopicConfig in TOPIC_KEYS {
        /// When a record is acknowledged and shown to consumers: `synced` once it would survive a
        /// power cut, `written` once it would survive `kill -9`.
        durability: Durability = "durability", DURABILITIES, "synced";
        /// The most records that may be unsynced. Below its default, it makes the topic `synced`.
        flush_messages: i64 =
            "flush.messages" | "log.flush.interval.messages",
            Integer(1, i64::MAX), "9223372036854775807";
        /// The longest that a record may be unsynced. Below its default, it makes the topic `synced`.
        flush_ms: i64 =
            "flush.ms" | "log.flush.interval.ms", millis(0, i64::MAX), "9223372036854775807";
        /// What happens to old records: `delete` applies retention, and `compact` keeps the last
        /// record of each key.
        cleanup_policy: CleanupPolicy = "cleanup.policy" | "log.cleanup.policy", Cleanup, "delete";
        /// A segment is deleted once its newest record is this old. With -1, never.
        retention_ms: Option<i64> =
            "retention.ms" | "log.retention.ms", Or("-1", millis(0, i64::MAX)), "604800000";
        /// A partition's oldest segments are deleted as long as this much remains. With -1, never.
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
        /// Each partition takes a random time of up to this off `segment.ms`.
        segment_jitter_ms: i64 =
            "segment.jitter.ms" | "log.roll.jitter.ms", millis(0, i64::MAX), "0";
        /// A limit on a segment's index. No index reaches the lowest limit.
        segment_index_bytes: u64 =
            "segment.index.bytes" | "log.index.size.max.bytes", Size(MIB, INT_MAX), "10MiB";
        /// Whether a new segment gets its whole size at once. Segments always grow in steps.
        preallocate: bool = "preallocate" | "log.preallocate", Never, "false";
        /// How long a segment that retention or DeleteRecords removed stays in `trash/`. A restart
        /// ends the wait.
        file_delete_delay: Duration =
            "file.delete.delay.ms" | "log.segment.delete.delay.ms", millis(0, YEAR_MS), "0";
        /// Whether old segments move to remote storage. They never do.
        remote_storage: bool =
            "remote.storage.enable" | "remote.log.storage.system.enable", Never, "false";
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
        /// The fewest in-sync replicas that accept a write with `acks=all`. With `auto`, a
        /// majority of the topic's replicas.
        min_insync_replicas: Option<usize> =
            "min.insync.replicas", Or("auto", Integer(1, INT_MAX)), "auto";
        /// Whether a replica that lacks acknowledged records may lead, when no other can.
        unclean_leader_election: bool = "unclean.leader.election.enable", Boolean, "false";
        /// The leaders that send to replicas outside the in-sync set at a limited rate.
        leader_throttled: Throttled = "leader.replication.throttled.replicas", ReplicaList, "";
        /// The replicas that catch up at a limited rate while they are outside the in-sync set.
        follower_throttled: Throttled = "follower.replication.throttled.replicas", ReplicaList, "";
        /// The bytes a second that a node's throttled leaders send, together.
        leader_throttled_rate: u64 =
            "leader.replication.throttled.rate", Size(1, i64::MAX), "9223372036854775807";
        /// The bytes a second that a node's throttled followers receive, together.
        follower_throttled_rate: u64 =
            "follower.replication.throttled.rate", Size(1, i64::MAX), "9223372036854775807";
    }
}
