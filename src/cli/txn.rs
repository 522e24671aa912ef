//! `ringmill txn`.

use clap::Subcommand;
use serde_json::json;

use super::failure::{Failure, Outcome};
use super::output::{Cell, Format, Report, Table, row};
use super::parse;
use super::target::Target;
use crate::client::Client;

const ONGOING: &str = "Ongoing";

const EXAMPLES: &str = "\
Examples:
  ringmill txn list --open
  ringmill txn describe billing-1
  ringmill txn producers orders";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Transactions {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// List the transactional ids
    #[command(after_help = "Examples:\n  ringmill txn list --open")]
    List {
        /// Only those whose transaction has begun and is not yet complete
        #[arg(long)]
        open: bool,
    },
    /// Show the state and partitions of an id's transaction
    #[command(after_help = "Examples:\n  ringmill txn describe billing-1")]
    Describe {
        /// The transactional id
        #[arg(value_parser = parse::name)]
        id: String,
    },
    /// List the producers that a topic's partitions remember, with their open transactions
    #[command(after_help = "Examples:\n  ringmill txn producers orders --partition 0")]
    Producers {
        /// The topic
        #[arg(value_parser = parse::name)]
        topic: String,
        /// Only these partitions, between commas
        #[arg(short, long, value_name = "N", value_delimiter = ',')]
        partition: Vec<i32>,
    },
    /// Abort an open transaction
    Abort(Abort),
}

#[derive(clap::Args)]
#[command(after_help = "\
With an id, the coordinator aborts the transaction in all its partitions, and its producer is
fenced. The other form is for a transaction that hangs in a partition with no coordinator to end
it; `ringmill txn producers` shows where it starts.

Examples:
  ringmill txn abort billing-1
  ringmill txn abort --topic orders --partition 0 --start-offset 1500")]
struct Abort {
    /// The transactional id
    #[arg(value_parser = parse::name, required_unless_present = "topic", conflicts_with = "topic")]
    id: Option<String>,
    /// The topic in which a transaction hangs
    #[arg(short, long, value_parser = parse::name, requires_all = ["partition", "start_offset"])]
    topic: Option<String>,
    /// Its partition
    #[arg(
        short,
        long,
        value_name = "N",
        requires = "topic",
        conflicts_with = "id"
    )]
    partition: Option<i32>,
    /// The offset of its first record there
    #[arg(long, value_name = "OFFSET", requires = "topic", conflicts_with = "id")]
    start_offset: Option<u64>,
}

impl Transactions {
    pub(super) fn run(self) -> Outcome {
        let (client, format) = (&mut self.target.client()?, self.format);
        match self.command {
            Command::List { open } => list(client, open)?.print(format),
            Command::Describe { id } => describe(client, &id)?.print(format),
            Command::Producers { topic, partition } => {
                producers(client, &topic, &partition)?.print(format)
            }
            Command::Abort(it) => match (it.topic, it.partition, it.start_offset) {
                (Some(topic), Some(index), Some(offset)) => {
                    abort_hanging(client, &topic, index, offset, format)
                }
                _ => abort(client, &it.id.unwrap_or_default(), format),
            },
        }
    }
}

fn list(client: &mut Client, only_open: bool) -> Outcome<Table> {
    let is_open = |state: &str| state == ONGOING || state.starts_with("Prepare");
    let rows = (client.transactions()?.into_iter())
        .filter(|(_, it)| !only_open || is_open(&it.transaction_state))
        .map(|(node, it)| {
            row![
                it.transactional_id,
                it.transaction_state,
                it.producer_id,
                node
            ]
        });
    Ok(Table::new(
        "transactional_id state producer_id coordinator",
        rows,
    ))
}

fn describe(client: &mut Client, id: &str) -> Outcome<Report> {
    let transaction = client.transaction(id)?;
    let it = transaction.described;
    let partitions = (transaction.partitions.into_iter()).map(|it| row![it.topic, it.index]);
    Ok(Report::default()
        .fact("transactional_id", id)
        .fact("state", it.transaction_state)
        .fact("producer_id", it.producer_id)
        .fact("producer_epoch", it.producer_epoch)
        .fact("coordinator", transaction.coordinator)
        .fact("started_ms", Cell::time(it.transaction_start_time_ms))
        .fact("timeout_ms", Cell::millis(it.transaction_timeout_ms.into()))
        .table("partitions", Table::new("topic partition", partitions)))
}

fn producers(client: &mut Client, topic: &str, indexes: &[i32]) -> Outcome<Table> {
    let partitions = client.topic(topic)?.select(indexes)?;
    let producers = client.producers(&partitions)?;
    let rows = producers.iter().flat_map(|(partition, producers)| {
        producers.iter().map(|it| {
            row![
                partition.index,
                it.producer_id,
                it.producer_epoch,
                Cell::known(it.last_sequence),
                Cell::time(it.last_timestamp),
                Cell::known(it.current_txn_start_offset),
            ]
        })
    });
    let columns =
        "partition producer_id producer_epoch last_sequence last_write_ms txn_start_offset";
    Ok(Table::new(columns, rows))
}

fn abort(client: &mut Client, id: &str, format: Format) -> Outcome {
    let before = client.transaction(id)?.described;
    let state = &before.transaction_state;
    if state != ONGOING {
        let why = format!("{id:?} has no transaction to abort: its state is {state}");
        return Err(Failure::Other(why));
    }
    client.init_producer_id(Some((id, before.transaction_timeout_ms)))?;
    format.confirm(
        format_args!("Aborted the open transaction of {id}, and fenced its producer."),
        json!({ "transactional_id": id, "producer_id": before.producer_id, "status": "aborted" }),
    )
}

fn abort_hanging(
    client: &mut Client,
    topic: &str,
    index: i32,
    offset: u64,
    format: Format,
) -> Outcome {
    let partitions = client.topic(topic)?.select(&[index])?;
    let partition = &partitions[0];
    let mut producers = client.producers(&partitions)?.into_values().flatten();
    let Some(open) = producers.find(|it| it.current_txn_start_offset.try_into() == Ok(offset))
    else {
        return Err(Failure::Other(format!(
            "no open transaction starts at offset {offset} of {partition}; see `ringmill txn producers`"
        )));
    };
    client.write_abort_marker(partition, &open)?;
    let producer = open.producer_id;
    format.confirm(
        format_args!("Aborted the transaction of producer {producer} in {partition}."),
        json!({ "topic": topic, "partition": index, "producer_id": producer, "status": "aborted" }),
    )
}
