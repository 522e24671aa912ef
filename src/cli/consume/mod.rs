//! `ringmill consume`.

mod printer;
mod share;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use regex_lite::Regex;

use self::printer::Printer;
use super::failure::{Failure, Outcome};
use super::output::{Format, Progress, counted, say};
use super::parse::{self, POSITIONS};
use super::target::Target;
use crate::client::consumer::{Fetcher, Member, Sink};
use crate::client::{Client, Isolation, Offsets, Partition, Position, Topic};

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How often to check for added partitions and topics.
const METADATA_REFRESH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = format!("\
It prints each value on a line, and waits for more until Ctrl-C. On a terminal, control characters
and bytes that are not text are escaped. Records of open and aborted transactions are left out.

With --group it joins the group, shares the partitions with any other members, and commits what it
has printed. --from then applies only where the group has no offset.

With --share-group the group's settings decide where it starts and what it sees.

{POSITIONS}

Examples:
  ringmill consume orders --from latest
  ringmill consume orders --from -10 --offsets --exit
  ringmill consume orders --from 15m --json --exit | jq .value
  ringmill consume orders payments --group billing -n 100
  ringmill consume --pattern 'orders-.*' --json"))]
pub(super) struct Consume {
    /// The topics to read
    #[arg(value_name = "TOPIC", required_unless_present = "pattern", value_parser = parse::name)]
    topics: Vec<String>,
    /// Read the topics whose whole names match this regular expression, new ones too
    #[arg(long, value_name = "REGEX", conflicts_with_all = ["topics", "partition"], value_parser = pattern)]
    pattern: Option<Regex>,
    /// Read as a member of this group
    #[arg(short, long, value_parser = parse::name)]
    group: Option<String>,
    /// Take records from this share group, and accept each once it is printed
    #[arg(long, value_name = "GROUP", value_parser = parse::name)]
    #[arg(conflicts_with_all = ["group", "pattern", "from", "exit", "partition", "read_uncommitted"])]
    share_group: Option<String>,
    /// Where to start
    #[arg(long, value_name = "POSITION", default_value = "earliest")]
    #[arg(allow_hyphen_values = true, value_parser = parse::position)]
    from: Position,
    /// Stop after this many records
    #[arg(short = 'n', long)]
    count: Option<u64>,
    /// Stop at the end that the partitions have now
    #[arg(short, long)]
    exit: bool,
    /// Only these partitions, between commas
    #[arg(
        short,
        long,
        value_name = "N",
        value_delimiter = ',',
        conflicts_with = "group"
    )]
    partition: Vec<i32>,
    /// Print the key and SEP before the value. \t is a tab
    #[arg(short = 'K', long, value_name = "SEP", value_parser = parse::separator, conflicts_with = "json")]
    key_separator: Option<String>,
    /// Print the partition, offset and time first, between tabs. With several topics, the topic too
    #[arg(long, conflicts_with = "json")]
    offsets: bool,
    /// Include the records of open and aborted transactions
    #[arg(long)]
    read_uncommitted: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

fn pattern(text: &str) -> Result<Regex, regex_lite::Error> {
    Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")))
}

struct Reader<'a> {
    flags: &'a Consume,
    client: Client,
    isolation: Isolation,
    printer: Printer<'a>,
    fetcher: Fetcher,
    /// Each topic's partition count at the last refresh.
    partition_counts: BTreeMap<String, usize>,
    member: Option<Member>,
    /// The positions up to which the output has been written, and those last committed.
    printed: Offsets,
    committed: Offsets,
}

fn partition_counts(topics: &[Topic]) -> BTreeMap<String, usize> {
    topics
        .iter()
        .map(|it| (it.name.clone(), it.partitions.len()))
        .collect()
}

impl Consume {
    fn find_topics(&self, client: &mut Client) -> Outcome<Vec<Topic>> {
        let Some(pattern) = &self.pattern else {
            return self
                .topics
                .iter()
                .map(|name| Ok(client.topic(name)?))
                .collect();
        };
        let mut topics = client.topics()?;
        topics.retain(|it| !it.is_internal && pattern.is_match(&it.name));
        Ok(topics)
    }

    pub(super) fn run(self) -> Outcome {
        let mut client = self.target.stoppable_client()?;
        let (topics, mut partitions) = (self.find_topics(&mut client)?, Vec::new());
        if let Some(group) = &self.share_group {
            return self.run_in_share_group(client, group);
        }
        for topic in &topics {
            partitions.extend(topic.select(&self.partition)?);
        }
        partitions.sort();
        partitions.dedup();
        match (topics.is_empty(), self.exit) {
            (true, true) => return Err(Failure::Other("no topic matches the pattern".into())),
            (true, false) => say("note: no topic matches the pattern yet"),
            (false, _) => {}
        }
        let isolation = match self.read_uncommitted {
            true => Isolation::Uncommitted,
            false => Isolation::Committed,
        };
        let mut reader = Reader {
            flags: &self,
            client,
            isolation,
            printer: Printer::new(&self),
            fetcher: Fetcher::new(isolation),
            partition_counts: partition_counts(&topics),
            member: self.group.as_deref().map(Member::new),
            printed: Offsets::new(),
            committed: Offsets::new(),
        };
        if self.group.is_none() {
            reader.add(partitions, self.from)?;
        }
        let read = reader.read();
        let committed = match &read {
            // A commit would only time out as well.
            Err(Failure::Client(error)) if error.is_unreachable() => return read,
            _ => reader.commit(),
        };
        if let Some(member) = reader.member {
            member.leave(&mut reader.client);
        }
        committed.and(read)
    }
}

impl Reader<'_> {
    /// Starts each partition at its committed offset, or at `from` if it has none.
    fn add(&mut self, partitions: Vec<Partition>, from: Position) -> Outcome {
        let mut uncommitted = partitions.clone();
        uncommitted.retain(|it| !self.committed.contains_key(it));
        let starts = self
            .client
            .resolve_offsets(&uncommitted, from, self.isolation)?;
        let ends = match self.flags.exit {
            true => (self.client).resolve_offsets(&partitions, Position::Latest, self.isolation)?,
            false => Offsets::new(),
        };
        for partition in &partitions {
            let start = *starts
                .get(partition)
                .unwrap_or_else(|| &self.committed[partition]);
            if let Position::Offset(offset) = from
                && offset != start
                && starts.contains_key(partition)
            {
                self.printer.offset_reset(partition, offset, start);
            }
            let end = ends.get(partition).copied().unwrap_or(i64::MAX);
            self.fetcher.add(partition.clone(), start..end);
        }
        Ok(())
    }

    fn read(&mut self) -> Outcome {
        let flags = self.flags;
        let mut progress = Progress::new(flags.exit && !self.printer.is_terminal);
        let (mut last_commit, mut last_refresh) = (Instant::now(), Instant::now());
        let mut total = 0;
        while !self.client.is_stopping() && !self.printer.has_enough() {
            if self.member.as_ref().is_some_and(Member::must_join) {
                self.join()?;
            }
            let remaining = self.fetcher.remaining();
            if flags.exit && remaining == 0 {
                break;
            }
            total = remaining.max(total);
            progress.show(Some((total - remaining, total)), || {
                counted(self.printer.printed, "record")
            });
            let polled = self.fetcher.poll(&mut self.client, &mut self.printer);
            self.printer.flush()?;
            if self.member.is_some() {
                self.printed = self.fetcher.positions();
            }
            // A topic that matched the pattern may have been deleted.
            if polled.is_err() && !(flags.pattern.is_some() && self.refresh()?) {
                polled?;
            }
            if last_commit.elapsed() >= COMMIT_INTERVAL {
                self.commit()?;
                last_commit = Instant::now();
            }
            if last_refresh.elapsed() >= METADATA_REFRESH_INTERVAL
                && !flags.exit
                && flags.partition.is_empty()
            {
                self.refresh()?;
                last_refresh = Instant::now();
            }
        }
        Ok(())
    }

    /// True if a topic has gone.
    fn refresh(&mut self) -> Outcome<bool> {
        let topics = self.flags.find_topics(&mut self.client)?;
        let before = std::mem::replace(&mut self.partition_counts, partition_counts(&topics));
        let added = Vec::from_iter(topics.iter().flat_map(|it| {
            it.all()
                .into_iter()
                .skip(before.get(&it.name).copied().unwrap_or(0))
        }));
        let gone = Vec::from_iter(
            before
                .keys()
                .filter(|it| !self.partition_counts.contains_key(*it)),
        );
        for name in &gone {
            say(format_args!("warning: topic {name} is gone"));
            self.fetcher.remove_topic(name);
            self.printed.retain(|it, _| it.topic != **name);
        }
        match self.member {
            _ if added.is_empty() => {}
            Some(_) => self.join()?,
            None => self.add(added, Position::Earliest)?,
        }
        Ok(!gone.is_empty())
    }

    fn join(&mut self) -> Outcome {
        self.commit()?;
        let (Some(member), Some(group)) = (&mut self.member, &self.flags.group) else {
            return Ok(());
        };
        self.printed.clear();
        member.topics = self.partition_counts.keys().cloned().collect();
        let partitions = member.join(&mut self.client)?;
        let (own, all) = (partitions.len(), self.partition_counts.values().sum());
        if own < all {
            say(format_args!(
                "note: reading {own} of {all} partitions; other members of the group have the rest"
            ));
        }
        self.committed = self.client.committed(group, true)?;
        self.fetcher = Fetcher::new(self.isolation);
        self.add(partitions, self.flags.from)
    }

    fn commit(&mut self) -> Outcome {
        let mut moved = std::mem::take(&mut self.printed);
        moved.retain(|partition, offset| self.committed.get(partition) != Some(offset));
        if let Some(member) = self.member.as_mut().filter(|_| !moved.is_empty()) {
            match member.commit(&mut self.client, &moved)? {
                true => self.committed.extend(moved),
                false => say(
                    "warning: the group went on without a commit; some records will be read again",
                ),
            }
        }
        Ok(())
    }
}
