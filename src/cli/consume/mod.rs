//! `ringmill consume`.

mod printer;

use std::time::{Duration, Instant};

use self::printer::Printer;
use super::failure::{Failure, Outcome};
use super::output::{Format, Progress, counted, say};
use super::parse::{self, POSITIONS};
use super::target::Target;
use crate::client::consumer::{Fetcher, Member, Sink};
use crate::client::{Client, Isolation, Offsets, Partition, Position};

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How often to check for added partitions.
const METADATA_REFRESH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = format!("\
It prints each value on a line, and waits for more until Ctrl-C. On a terminal, control characters
and bytes that are not text are escaped. Records of open and aborted transactions are left out.

With --group it joins the group, shares the partitions with any other members, and commits what it
has printed. --from then applies only where the group has no offset.

{POSITIONS}

Examples:
  ringmill consume orders --from latest
  ringmill consume orders --from -10 --offsets --exit
  ringmill consume orders --from 15m --json --exit | jq .value
  ringmill consume orders --group billing -n 100"))]
pub(super) struct Consume {
    /// The topic to read
    #[arg(value_parser = parse::name)]
    topic: String,
    /// Read as a member of this group
    #[arg(short, long, value_parser = parse::name)]
    group: Option<String>,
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
    /// Print the partition, offset and time first, between tabs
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

struct Reader<'a> {
    flags: &'a Consume,
    client: Client,
    isolation: Isolation,
    printer: Printer<'a>,
    fetcher: Fetcher,
    /// The topic's partition count at the last refresh.
    partition_count: usize,
    member: Option<Member>,
    /// The positions up to which the output has been written, and those last committed.
    printed: Offsets,
    committed: Offsets,
}

impl Consume {
    pub(super) fn run(self) -> Outcome {
        let mut client = self.target.stoppable_client()?;
        let topic = client.topic(&self.topic)?;
        let partitions = topic.select(&self.partition)?;
        let isolation = match self.read_uncommitted {
            true => Isolation::Uncommitted,
            false => Isolation::Committed,
        };
        let mut reader = Reader {
            flags: &self,
            client,
            isolation,
            printer: Printer::new(&self),
            fetcher: Fetcher::new(&self.topic, isolation),
            partition_count: topic.partitions.len(),
            member: (self.group.as_ref()).map(|group| Member::new(group, &self.topic)),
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
            self.fetcher.add(partition.index, start..end);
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
            polled?;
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

    fn refresh(&mut self) -> Outcome {
        let mut added = self.client.topic(&self.flags.topic)?.all();
        added.drain(..self.partition_count.min(added.len()));
        self.partition_count += added.len();
        match self.member {
            _ if added.is_empty() => Ok(()),
            Some(_) => self.join(),
            None => self.add(added, Position::Earliest),
        }
    }

    fn join(&mut self) -> Outcome {
        self.commit()?;
        let (Some(member), Some(group)) = (&mut self.member, &self.flags.group) else {
            return Ok(());
        };
        self.printed.clear();
        let partitions = member.join(&mut self.client)?;
        if partitions.len() < self.partition_count {
            let (own, all) = (partitions.len(), self.partition_count);
            say(format_args!(
                "note: reading {own} of {all} partitions; other members of the group have the rest"
            ));
        }
        self.committed = self.client.committed(group, true)?;
        self.fetcher = Fetcher::new(&self.flags.topic, self.isolation);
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
