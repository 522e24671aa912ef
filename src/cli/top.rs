//! `ringmill top`.

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use console::Term;

use super::failure::Outcome;
use super::output::{Cell, Format, Report, Table, row, size};
use super::parse;
use super::target::Target;
use crate::admin::{Busy, Rates, TRAFFIC_ROWS_MAX, Top};

const ROWS_DEFAULT: u16 = 10;
/// What a screen needs for the headings and the gaps between the tables.
const FRAME_LINES: usize = 11;

#[derive(clap::Args)]
#[command(after_help = "\
It shows the whole cluster, by what each node has counted in the last two to four seconds. Every
figure is for one second. It repeats until Ctrl-C.

Examples:
  ringmill top
  ringmill top --once --json -n 100")]
pub(super) struct TopCommand {
    /// Print once, and exit. Text that goes to a pipe is always printed once
    #[arg(long)]
    once: bool,
    /// How many rows each table has at most [default: 10, or what fits the terminal]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=i64::from(TRAFFIC_ROWS_MAX)))]
    limit: Option<u16>,
    /// The time between two updates
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse::duration)]
    interval: Duration,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

fn with_rates(
    mut cells: Vec<Cell>,
    [produced, records, fetched, requests, errors, throttled]: Rates,
) -> Vec<Cell> {
    let bytes = |rate: f64| Cell::new(&format!("{}/s", size(rate as u64)), rate);
    let count = |rate: f64| {
        Cell::new(
            &format!("{rate:.*}", usize::from(rate > 0.0 && rate < 10.0)),
            rate,
        )
    };
    let throttled = Cell::new(&format!("{throttled:.0}ms"), throttled);
    cells.extend([
        bytes(produced),
        count(records),
        bytes(fetched),
        count(requests),
        count(errors),
        throttled,
    ]);
    cells
}

macro_rules! columns {
    ($first:literal) => {
        concat!(
            $first,
            " produced records/s fetched requests/s errors/s throttled/s"
        )
    };
}

fn report(top: &Top) -> Report {
    let table = |columns, rows: &[Busy], key: fn(&Busy) -> Vec<Cell>| {
        Table::new(columns, rows.iter().map(|it| with_rates(key(it), it.rates)))
    };
    let nodes = top
        .nodes
        .iter()
        .map(|(node, rates, connections)| with_rates(row![*node, *connections], *rates));
    let missing = top
        .missing
        .iter()
        .map(|node| format!("node {node} did not answer, and is not counted"));
    Report::default()
        .table("nodes", Table::new(columns!("node connections"), nodes))
        .table(
            "topics",
            table(columns!("topic"), &top.topics, |it| row![&*it.name]),
        )
        .table(
            "partitions",
            table(columns!("partition"), &top.partitions, |it| {
                row![format!("{}-{}", it.name, it.partition)]
            }),
        )
        .table(
            "clients",
            table(columns!("client_id user"), &top.clients, |it| {
                row![&*it.name, &*it.user]
            }),
        )
        .table(
            "users",
            table(columns!("user"), &top.users, |it| row![&*it.user]),
        )
        .list("warnings", "warning", missing.collect())
}

impl TopCommand {
    pub(super) fn run(self) -> Outcome {
        let (client, term) = (&mut self.target.client()?, Term::stdout());
        let redraws = !self.once && !self.format.json && stdout().is_terminal();
        loop {
            let answers = client.traffic()?;
            let fitting =
                (usize::from(term.size().0).saturating_sub(FRAME_LINES + answers.len()) / 4).max(1);
            let limit = self.limit.map_or(
                if redraws {
                    fitting
                } else {
                    ROWS_DEFAULT.into()
                },
                usize::from,
            );
            let top = Top::of(&answers, limit);
            if redraws {
                term.clear_screen()?;
            }
            match self.format.json {
                true => self.format.confirm("", top.json())?,
                false => report(&top).print(self.format)?,
            }
            if self.once || !(redraws || self.format.json) {
                return Ok(());
            }
            std::thread::sleep(self.interval);
            if !redraws && !self.format.json {
                self.format.confirm("", Default::default())?;
            }
        }
    }
}
