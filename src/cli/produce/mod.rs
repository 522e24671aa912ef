//! `ringmill produce`.

mod input;
mod lines;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use memchr::memmem::Finder;
use serde_json::json;

use self::input::Input;
use self::lines::{Line, Lines};
use super::failure::{Failure, Outcome, STATUS_FAILURE};
use super::output::{Format, Progress, counted, say, size};
use super::parse;
use super::target::Target;
use crate::client::producer::{Producer, Record};
use crate::client::{Client, Error};
use crate::log::BATCH_BYTES_MAX;
use crate::wire::batch::SEGMENT_BYTES_MIN;
use crate::wire::batch::{Compression, Header};

/// Kafka's default `max.message.bytes`, used if the topic's config cannot be read.
const DEFAULT_LIMIT_BYTES: usize = 1_048_588;
/// Buffered records are flushed once the input has been idle this long.
const FLUSH_AFTER_IDLE: Duration = Duration::from_millis(5);
/// A steady trickle waits no longer than this to fill its batches.
const LINGER: Duration = Duration::from_millis(100);
/// How often to check for a signal while the input is idle.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(100);

const AFTER_HELP: &str = "\
Each record is stored once and in order, with acks=all. A key picks the partition as in the Java
client. Lines may end in LF or CRLF and hold any bytes; a BOM is dropped. A missing topic is created
if the broker allows it.

Examples:
  echo hello | ringmill produce orders
  ringmill produce orders orders.jsonl --compression zstd
  ringmill produce prices prices.tsv --key-separator '\\t' -H source=import";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Produce {
    /// The topic to write to
    #[arg(value_parser = parse::name)]
    topic: String,
    /// One record a line [default: standard input]
    file: Option<PathBuf>,
    /// What comes before the first SEP of a line is its key. \t is a tab
    #[arg(short = 'K', long, value_name = "SEP", value_parser = parse::separator)]
    key_separator: Option<String>,
    /// The key of every record
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<String>,
    /// The partition of every record
    #[arg(short, long, value_name = "N")]
    partition: Option<i32>,
    /// A header for every record; may be repeated
    #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = parse::assignment)]
    header: Vec<(String, String)>,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none", value_parser = parse::codec)]
    compression: Compression,
    /// Send an empty value as null, which deletes its key from a compacted topic
    #[arg(long)]
    tombstones: bool,
    /// Split at LF and change nothing: keep carriage returns and a BOM
    #[arg(long)]
    verbatim: bool,
    /// Name each line that is over the topic's limit and go on, rather than stop at the first
    #[arg(long)]
    keep_going: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy)]
struct Limit {
    /// The largest batch that the topic accepts, and the setting that limits it.
    bytes: usize,
    setting: &'static str,
    /// The largest batch that fits in a segment. Only a single-record batch may exceed it.
    batch_bytes: usize,
}

fn limit_of(client: &mut Client, topic: &str) -> Outcome<Limit> {
    let settings = match client
        .may_read_settings(topic)?
        .then(|| client.settings(topic))
    {
        None | Some(Err(Error::Refused { .. } | Error::Unsupported(_))) => Vec::new(),
        Some(settings) => settings?,
    };
    let size = |name| {
        let value = settings.iter().find(|it| it.name == name)?.value.as_ref()?;
        Some(value.parse::<usize>().ok()?.min(BATCH_BYTES_MAX))
    };
    let message = size("max.message.bytes").unwrap_or(DEFAULT_LIMIT_BYTES);
    let segment = size("segment.bytes").unwrap_or(BATCH_BYTES_MAX);
    let (bytes, setting) =
        (message, "max.message.bytes").min((segment.max(SEGMENT_BYTES_MIN), "segment.bytes"));
    Ok(Limit {
        bytes,
        setting,
        batch_bytes: bytes.min(segment),
    })
}

/// Turns lines into records.
struct Loader<'a> {
    flags: &'a Produce,
    producer: Producer,
    separator: Option<Finder<'a>>,
    headers: Vec<Header<'a>>,
    limit: Limit,
    now_ms: i64,
    skipped: u64,
    /// How many lines lack the separator, and the first of them.
    keyless: Option<(u64, u64)>,
}

impl Loader<'_> {
    #[inline]
    fn take(&mut self, number: u64, line: Line<&[u8]>) -> Outcome {
        let text = match line {
            Line::Text(text) => text,
            Line::TooLong => return self.refuse(number),
            Line::Utf16 => {
                return Err(Failure::Other(
                    "the input is UTF-16. Convert it with `iconv -f UTF-16 -t UTF-8`, or send its \
                     bytes with --verbatim"
                        .into(),
                ));
            }
        };
        let (key, value) = match self
            .separator
            .as_ref()
            .map(|it| (it.find(text), it.needle()))
        {
            None => (self.flags.key.as_ref().map(String::as_bytes), text),
            Some((Some(at), separator)) => (Some(&text[..at]), &text[at + separator.len()..]),
            Some((None, _)) => {
                self.keyless.get_or_insert((0, number)).0 += 1;
                (None, text)
            }
        };
        let record = Record {
            line: number,
            timestamp: self.now_ms,
            key,
            value: Some(value).filter(|it| !(it.is_empty() && self.flags.tombstones)),
            headers: &self.headers,
        };
        if record.size_alone() > self.limit.bytes {
            return self.refuse(number);
        }
        Ok(self.producer.push(&record)?)
    }

    #[cold]
    fn refuse(&mut self, number: u64) -> Outcome {
        let Limit { bytes, setting, .. } = self.limit;
        let why = format!(
            "line {number} is too long: the limit is {bytes} bytes, including the record's \
             overhead (the topic's {setting})"
        );
        if !self.flags.keep_going {
            let hint = "Raise that, or skip such lines with --keep-going";
            return Err(Failure::Other(format!("{why}. {hint}")));
        }
        say(format_args!("error: {why}"));
        self.skipped += 1;
        Ok(())
    }

    fn load(&mut self, input: &mut Input) -> Outcome {
        let mut lines = Lines::new(self.limit.bytes, self.flags.verbatim);
        let mut progress = Progress::new(!input.is_terminal());
        // When the oldest record that may be unsent was read.
        let mut unsent_since = None;
        while !self.producer.is_stopping() {
            let chunk =
                input.read(unsent_since.map_or(SIGNAL_POLL_INTERVAL, |_| FLUSH_AFTER_IDLE))?;
            self.now_ms = crate::io::now_ms();
            match chunk {
                // Ctrl-C also ends the writer of a pipe, perhaps within a line.
                Some([]) if self.producer.is_stopping() => break,
                Some([]) => return lines.finish(|number, line| self.take(number, line)),
                Some(bytes) => {
                    lines.feed(bytes, |number, line| self.take(number, line))?;
                    if unsent_since.get_or_insert_with(Instant::now).elapsed() >= LINGER {
                        self.producer.send()?;
                        unsent_since = Some(Instant::now());
                    }
                }
                None => {
                    self.producer.flush()?;
                    unsent_since = None;
                }
            }
            progress.show(input.size.map(|size| (input.bytes_read, size)), || {
                let stored = counted(self.producer.stored(), "record");
                format!("{} read, {stored} stored", size(input.bytes_read))
            });
        }
        Err(Failure::Interrupted)
    }

    fn summarise(&self, took: Duration) -> Outcome {
        let (topic, skipped) = (&self.flags.topic, self.skipped);
        let (stored, in_doubt) = (self.producer.stored(), self.producer.in_doubt());
        if let Some((count, first)) = self.keyless {
            let lines = counted(count, "line");
            say(format_args!(
                "warning: {lines} had no key separator, and so no key; the first is line {first}"
            ));
        }
        let mut message = format!(
            "Stored {} in {topic}, in {took:.1?}.",
            counted(stored, "record")
        );
        if skipped > 0 {
            message += &format!(" Skipped {}.", counted(skipped, "line"));
        }
        if in_doubt > 0 {
            message += &format!(" {in_doubt} more went unanswered, and may be stored too.");
        }
        let json =
            json!({ "topic": topic, "stored": stored, "skipped": skipped, "in_doubt": in_doubt });
        self.flags.format.confirm(message, json)
    }
}

impl Produce {
    pub(super) fn run(self) -> Outcome {
        let started = Instant::now();
        let mut input = Input::open(self.file.as_deref())?;
        let mut client = self.target.stoppable_client()?;
        let topic = client.topic_or_new(&self.topic)?;
        topic.select(self.partition.as_slice())?;
        let limit = limit_of(&mut client, &self.topic)?;
        let headers = self.header.iter();
        let mut loader = Loader {
            flags: &self,
            producer: Producer::new(
                client,
                &topic,
                self.partition,
                self.compression,
                limit.batch_bytes,
            )?,
            separator: self.key_separator.as_ref().map(Finder::new),
            headers: Vec::from_iter(headers.map(|(key, it)| (key.as_bytes(), Some(it.as_bytes())))),
            limit,
            now_ms: 0,
            skipped: 0,
            keyless: None,
        };
        if input.is_terminal() {
            say("Type one record a line, and end with Ctrl-D.");
        }
        let loaded = loader.load(&mut input);
        // Store the lines before a bad one, so that the user can resume from there.
        let flushed = match &loaded {
            Err(Failure::Client(_)) => Ok(()),
            _ => loader.producer.flush().map_err(Failure::from),
        };
        let statuses = [loaded, flushed].map(|it| it.err().map(Failure::report));
        let summarised = loader.summarise(started.elapsed());
        let skipped = (loader.skipped > 0).then_some(STATUS_FAILURE);
        let status = statuses.into_iter().flatten().chain(skipped).max();
        status.map_or(summarised, |status| Err(Failure::Reported(status)))
    }
}
