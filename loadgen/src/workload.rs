//! The settings of a run: where the load goes, and what it is.

use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use serde::{Serialize, Serializer};

use crate::units;

const RATE_MAX: u64 = 1_000_000_000;

#[derive(Args)]
pub struct Target {
    /// Any broker of the cluster
    #[arg(
        short,
        long,
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9092"
    )]
    pub bootstrap: String,
    /// Created if missing, and then removed after the run [default: a new name]
    #[arg(long)]
    pub topic: Option<String>,
    /// Leave the topic in place after the run
    #[arg(long)]
    pub keep_topic: bool,
    /// Give up when a broker stays silent or away this long during the run
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = positive_duration)]
    pub timeout: Duration,
}

#[derive(Args, Clone, Serialize)]
pub struct Workload {
    /// Partitions of the topic [default: 8, or those of an existing topic]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..=100_000))]
    pub partitions: Option<i32>,
    /// Replicas of each partition of a new topic [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    pub replicas: Option<i16>,
    /// A config of a new topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    pub topic_config: Vec<(String, String)>,
    /// The size of each record's value
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = units::size)]
    pub record_size: usize,
    /// The largest batch; a batch always holds at least one record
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
    /// Producers, each with its own connection to each leader
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub producers: u32,
    /// Unanswered requests on one producer connection
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=1024))]
    pub in_flight: u32,
    /// Consumers, which share the partitions; 0 reads and checks nothing
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(..=10_000))]
    pub consumers: u32,
    /// Records a second over all producers
    #[arg(long, value_name = "RECORDS_PER_S|max", default_value = "max", value_parser = rate)]
    pub rate: Rate,
    /// Load before the measurement starts
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = units::duration)]
    #[serde(rename = "warmup_s", serialize_with = "seconds")]
    pub warmup: Duration,
    /// How long to measure
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = positive_duration)]
    #[serde(rename = "duration_s", serialize_with = "seconds")]
    pub duration: Duration,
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

#[derive(Clone, Copy, Serialize)]
pub enum Rate {
    #[serde(rename = "max")]
    Max,
    #[serde(untagged)]
    PerSecond(u64),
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

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}
