//! The settings of a run: where the load goes, and what it is.

mod driver;
mod file;
mod omb;
mod yaml;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, ValueEnum, value_parser};
use serde::{Serialize, Serializer};

pub use self::file::flags_of;
use crate::error::Error;
use crate::units;

const RATE_MAX: u64 = 1_000_000_000;
/// A broker remembers this many batches of an idempotent producer.
const IDEMPOTENT_IN_FLIGHT_MAX: u32 = 5;
const RECORD_BYTES_MIN: usize = 24;
const TRANSACTIONAL_RECORD_BYTES_MIN: usize = RECORD_BYTES_MIN + 8;
/// The default `transaction.timeout.ms` of Kafka's clients.
pub const TRANSACTION_TIMEOUT_DEFAULT: Duration = Duration::from_secs(60);
const CLIENTS_MAX: u64 = 10_000_000;
const SHARE_CONSUMERS_MAX: u64 = 5000;
const WORK_MAX: Duration = Duration::from_secs(10);
const RATES_MAX: usize = 100;

#[derive(Args)]
pub struct Target {
    /// The bootstrap brokers
    #[arg(
        short,
        long,
        value_name = "HOST:PORT,...",
        default_value = "127.0.0.1:9092"
    )]
    pub bootstrap: String,
    /// Created if missing, and then removed after the run [default: a new name]
    #[arg(long)]
    pub topic: Option<String>,
    /// Leave the topic in place after the run
    #[arg(long)]
    pub keep_topic: bool,
    /// After the check, read and check every record once more, from the start
    #[arg(long)]
    pub reread: bool,
    /// Give up when a broker is unresponsive or unreachable for this long during the run
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = positive_duration)]
    pub timeout: Duration,
    /// The run's name in `compare`, where runs of one name are repeats
    #[arg(long, value_name = "NAME")]
    pub label: Option<String>,
    /// Report the CPU and memory of these processes, the brokers on this machine
    #[arg(long, value_name = "PID,...", value_delimiter = ',', action = ArgAction::Set)]
    pub broker_pid: Vec<u32>,
    /// Report produce latency by stage, from the HTTP addresses of ringmill's nodes
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', action = ArgAction::Set)]
    pub broker_metrics: Vec<String>,
    /// A shell command to run once the backlog is written, such as one that empties a cache
    #[arg(long, value_name = "COMMAND")]
    pub before_load: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Workload")]
pub struct Chosen {
    /// bulk, small-batches, many-partitions, latency, fan-out, backlog, retention, transactions,
    /// work-queue, or a file in TOML or OpenMessaging YAML; the flags below replace what it says
    #[arg(long = "workload", value_name = "NAME|FILE")]
    pub file: Option<PathBuf>,
    /// An OpenMessaging driver file for Kafka, with the producer's and the topic's settings
    #[arg(long, value_name = "FILE")]
    pub driver: Option<PathBuf>,
    /// Records a second over all producers; sweep also takes a list, or auto with --goal
    #[arg(long = "rate", value_name = "RECORDS_PER_S|max", default_value = "max", value_parser = rates)]
    pub rates: Rates,
    #[command(flatten)]
    pub workload: Workload,
}

impl Chosen {
    pub fn at_one_rate(&self) -> Result<Workload, Error> {
        match &self.rates {
            Rates::List(rates) if rates.len() == 1 => Ok(Workload {
                rate: rates[0],
                ..self.workload.clone()
            }),
            _ => Err(Error::Settings(
                "only sweep takes several rates, or --rate auto".to_owned(),
            )),
        }
    }
}

#[derive(Args, Clone, Serialize)]
pub struct Workload {
    /// Topics, each with its own producers and consumers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub topics: u32,
    /// Partitions of each topic [default: 8, or those of an existing topic]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..=100_000))]
    pub partitions: Option<i32>,
    /// Raise --partitions to this many for each shard that --broker-metrics shows
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..=1000))]
    #[serde(skip)]
    pub partitions_per_shard: Option<i32>,
    /// Replicas of each partition of a new topic [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    pub replicas: Option<i16>,
    /// A config of a new topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    pub topic_config: Vec<(String, String)>,
    /// The size of each record's value
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = record_size)]
    pub record_size: usize,
    /// The share of each value that is random; the rest is zeros, which compress
    #[arg(long, value_name = "0..1", default_value_t = 1.0, value_parser = share)]
    pub random_share: f64,
    /// Cut the values from this file instead
    #[arg(long, value_name = "FILE")]
    pub payload_file: Option<String>,
    /// How keys are drawn; a key picks its partition as in the Java client
    #[arg(long, default_value = "none", ignore_case = true)]
    pub keys: Keys,
    /// How many different keys there are
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub key_count: u32,
    /// With keys at a fixed rate, whether a partition is drawn for each batch or, as by the Java client, for each record
    #[arg(long, default_value = "batch", ignore_case = true)]
    pub partition_by: PartitionBy,
    /// The codec of every batch
    #[arg(long, default_value = "none", ignore_case = true)]
    pub compression: Codec,
    /// Use an idempotent producer, which retries batches whose outcome is unknown
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, hide_possible_values = true, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub idempotence: bool,
    /// Write in transactions of this many records, and read only those that are committed
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000_000))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transaction_records: Option<u32>,
    /// The share of transactions that are aborted on purpose [default: 0]
    #[arg(long, value_name = "0..1", value_parser = share)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abort_share: Option<f64>,
    /// The broker aborts a transaction that is open for longer [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    #[serde(rename = "transaction_timeout_s", serialize_with = "optional_seconds")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transaction_timeout: Option<Duration>,
    /// The largest batch before compression; a batch always holds at least one record
    #[arg(long, value_name = "SIZE", default_value = "256KiB", value_parser = units::size)]
    pub batch_size: usize,
    /// The most partitions in one request [default: as many full batches as fit 1 MiB]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub batches_per_request: Option<u32>,
    /// At a fixed rate, how long a record may wait for its batch to fill
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = units::duration)]
    #[serde(rename = "linger_s", serialize_with = "seconds")]
    pub linger: Duration,
    /// The replicas that must have a record before it is acknowledged
    #[arg(long, default_value = "all", ignore_case = true)]
    pub acks: Acks,
    /// Producers of each topic, each with its own connection to each leader
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub producers: u32,
    /// The most requests in flight on one producer connection
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=1024))]
    pub in_flight: u32,
    /// The most Produce requests in one write to a socket; Kafka's clients write one at a time
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    pub requests_per_write: u32,
    /// How many times each record is read
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(..=1000))]
    pub subscriptions: u32,
    /// Make each subscription a consumer group that commits its offsets
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, hide_possible_values = true, default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub consumer_groups: bool,
    /// Make each subscription a share group, whose consumers accept every record
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true,
        hide_possible_values = true, default_value = "false", default_missing_value = "true",
        value_parser = BoolishValueParser::new())]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub share_groups: bool,
    /// A setting of each share group; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub group_config: Vec<(String, String)>,
    /// How long a consumer of a share group takes for each record
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = units::duration)]
    #[serde(
        rename = "work_s",
        serialize_with = "seconds",
        skip_serializing_if = "Duration::is_zero"
    )]
    pub work: Duration,
    /// When consumers read; `after` checks the records without adding to the load
    #[arg(long, default_value = "during", ignore_case = true)]
    pub read: Read,
    /// Write this much first, for consumers to catch up on once the warm-up ends
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = units::volume)]
    pub backlog: u64,
    /// Consumers of each subscription, which share the partitions; 0 reads and checks nothing
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(..=10_000))]
    pub consumers: u32,
    #[arg(skip = Rate::Max)]
    pub rate: Rate,
    /// Threads that share the producers and consumers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: u16,
    /// Load before the measurement starts
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = units::duration)]
    #[serde(rename = "warmup_s", serialize_with = "seconds")]
    pub warmup: Duration,
    /// How long to measure
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    #[serde(rename = "duration_s", serialize_with = "seconds")]
    pub duration: Duration,
}

impl Workload {
    pub fn all_producers(&self) -> u32 {
        self.topics * self.producers
    }

    pub fn is_transactional(&self) -> bool {
        self.transaction_records.is_some()
    }

    /// How many times each record is read.
    pub fn readings(&self) -> usize {
        self.subscriptions as usize * usize::from(self.consumers > 0)
    }

    /// Checks the constraints between flags.
    pub fn check(&self) -> Result<(), Error> {
        let consumers = u64::from(self.consumers) * u64::from(self.subscriptions);
        let message = if u64::from(self.topics) * (u64::from(self.producers) + consumers)
            > CLIENTS_MAX
        {
            format!("there are over {CLIENTS_MAX} producers and consumers")
        } else if (self.idempotence || self.is_transactional())
            && (self.acks != Acks::All || self.in_flight > IDEMPOTENT_IN_FLIGHT_MAX)
        {
            format!(
                "an idempotent or transactional producer needs acks all and an in-flight of at most {IDEMPOTENT_IN_FLIGHT_MAX}"
            )
        } else if self.is_transactional() && self.record_size < TRANSACTIONAL_RECORD_BYTES_MIN {
            format!(
                "transactions need a record-size of at least {TRANSACTIONAL_RECORD_BYTES_MIN} bytes"
            )
        } else if !self.is_transactional()
            && (self.abort_share.is_some() || self.transaction_timeout.is_some())
        {
            "abort-share and transaction-timeout need transaction-records".to_owned()
        } else if self.share_groups
            && (self.is_transactional() || self.consumer_groups || consumers == 0)
        {
            "share-groups needs consumers, and neither consumer-groups nor transaction-records"
                .to_owned()
        } else if self.share_groups && u64::from(self.topics) * consumers > SHARE_CONSUMERS_MAX {
            format!(
                "share groups have at most {SHARE_CONSUMERS_MAX} consumers in all, since each has a thread"
            )
        } else if !self.share_groups && (!self.work.is_zero() || !self.group_config.is_empty()) {
            "work and group-config need share-groups".to_owned()
        } else if self.work > WORK_MAX {
            "work is at most 10s".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Settings(message))
    }

    #[cfg(test)]
    pub fn of(flags: &str) -> Self {
        let parser = Self::augment_args(clap::Command::new("test")).no_binary_name(true);
        clap::FromArgMatches::from_arg_matches(&parser.get_matches_from(flags.split_whitespace()))
            .unwrap()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Keys {
    None,
    Uniform,
    Zipf,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PartitionBy {
    Batch,
    Record,
}

/// The discriminant is the id in a batch.
#[derive(Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Read {
    During,
    After,
}

/// The discriminant is the value on the wire.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
pub enum Acks {
    #[value(name = "0")]
    #[serde(rename = "0")]
    None = 0,
    #[value(name = "1")]
    #[serde(rename = "1")]
    Leader = 1,
    #[serde(rename = "all")]
    All = -1,
}

/// In rising order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rate {
    PerSecond(u64),
    Max,
}

impl Rate {
    pub fn shown(self) -> String {
        match self {
            Self::PerSecond(rate) => units::number(rate as f64),
            Self::Max => self.to_string(),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PerSecond(rate) => rate.fmt(f),
            Self::Max => f.write_str("max"),
        }
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::PerSecond(rate) => serializer.serialize_u64(*rate),
            Self::Max => serializer.collect_str(self),
        }
    }
}

#[derive(Clone, PartialEq)]
pub enum Rates {
    /// Rising, and never empty.
    List(Vec<Rate>),
    Auto,
}

fn rates(text: &str) -> Result<Rates, String> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(Rates::Auto);
    }
    let rates: Result<std::collections::BTreeSet<_>, _> = text.split(',').map(rate).collect();
    match Vec::from_iter(rates?) {
        rates if rates.len() > RATES_MAX => Err(format!("there are over {RATES_MAX} rates")),
        rates => Ok(Rates::List(rates)),
    }
}

fn rate(text: &str) -> Result<Rate, String> {
    match text.trim().parse() {
        Ok(rate @ 1..=RATE_MAX) => Ok(Rate::PerSecond(rate)),
        _ if text.trim().eq_ignore_ascii_case("max") => Ok(Rate::Max),
        _ => Err(format!(
            "expected max or a whole number from 1 to {RATE_MAX}"
        )),
    }
}

fn record_size(text: &str) -> Result<usize, String> {
    match units::size(text)? {
        ..RECORD_BYTES_MIN => Err(format!(
            "must be at least {RECORD_BYTES_MIN} bytes, to hold the producer, sequence and time"
        )),
        bytes => Ok(bytes),
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text
        .trim()
        .parse()
        .ok()
        .filter(|it| (0.0..=1.0).contains(it));
    share.ok_or("expected a number from 0 to 1")
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    match units::duration(text)? {
        Duration::ZERO => Err("must be more than 0".into()),
        duration => Ok(duration),
    }
}

fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn optional_seconds<S: Serializer>(
    duration: &Option<Duration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    duration.map(|it| it.as_secs_f64()).serialize(serializer)
}

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}
