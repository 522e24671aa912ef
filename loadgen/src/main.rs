//! A load generator for any broker that speaks the Kafka protocol.
//!
//! `workload` says what to send, `client` talks to brokers, `run` drives and checks the load,
//! and `report` holds what was measured. The other commands are built on those.

mod broker;
mod client;
mod compare;
mod error;
mod goal;
mod interrupt;
mod merge;
mod report;
mod run;
mod sweep;
mod tune;
mod units;
mod workload;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{Args, CommandFactory, Parser, Subcommand};

use error::{Error, Result};
use interrupt::Interrupt;
use workload::{Chosen, Target};

const EXAMPLES: &str = "\
Examples:
  loadgen run -b 127.0.0.1:9092 --workload latency --out mine
  loadgen sweep --profiles balanced,latency --workload latency --rate 1000,20000 --goal 'p99<5ms' --out sweep
  loadgen compare mine sweep --html report.html
  loadgen tune --workload latency --goal 'p99<2ms' --out tuned.toml";

/// A load generator for Kafka-protocol brokers.
#[derive(Parser)]
#[command(version, args_override_self = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Produce and consume, check what is read, and report throughput and latency
    Run(Run),
    /// Run a workload on a fresh ringmill for each profile and rate, and say which to use
    Sweep(sweep::Sweep),
    /// Compare results, in a table and on a page
    Compare(compare::Compare),
    /// Search for the profile that best meets a goal on this machine
    Tune(tune::Tune),
    /// Merge the results of simultaneous runs on several machines
    Merge(merge::Merge),
}

#[derive(Args)]
struct Run {
    /// Write result.json and the latency logs here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    security: ringmill::client::SecurityFlags,
    #[command(flatten)]
    load: Chosen,
}

impl Run {
    fn run(&self, interrupt: &Interrupt) -> Result<()> {
        let workload = self.load.at_one_rate()?;
        client::secure_with(&self.security)?;
        if let Some(dir) = &self.out {
            std::fs::create_dir_all(dir).map_err(Error::writing(dir))?;
        }
        run::run(&self.target, &workload, interrupt)?.publish(self.out.as_deref())
    }
}

/// Expands `--workload` and `--driver` into flags ahead of the user's own.
fn parse() -> Result<Command> {
    let command = Cli::parse().command;
    let (Command::Run(Run { load, .. })
    | Command::Sweep(sweep::Sweep { load, .. })
    | Command::Tune(tune::Tune { load, .. })) = &command
    else {
        return Ok(command);
    };
    let (parser, matches) = (Cli::command(), Cli::command().get_matches());
    let (name, given) = matches.subcommand().expect("it was parsed above");
    let has_given = |flag: &str| {
        let known = parser
            .find_subcommand(name)
            .into_iter()
            .flat_map(|it| it.get_arguments());
        let mut ids = known
            .filter(|it| it.get_long() == Some(flag))
            .map(|it| it.get_id());
        ids.any(|id| given.value_source(id.as_str()) == Some(ValueSource::CommandLine))
    };
    let flags = workload::flags_of(load.file.as_deref(), load.driver.as_deref(), has_given)?;
    let mut arguments: Vec<_> = std::env::args_os().collect();
    arguments.splice(2..2, flags.into_iter().map(OsString::from));
    Ok(Cli::parse_from(arguments).command)
}

/// Ignores a closed pipe, so that the files are still written and the exit status is right.
fn print(text: impl std::fmt::Display) {
    let _ = write!(std::io::stdout(), "{text}");
}

fn main() -> ExitCode {
    let outcome = parse().and_then(|command| match command {
        Command::Run(run) => run.run(&Interrupt::watch()?),
        Command::Sweep(sweep) => sweep.run(&Interrupt::watch()?),
        Command::Tune(tune) => tune.run(&Interrupt::watch()?),
        Command::Compare(compare) => compare.run(),
        Command::Merge(merge) => merge.run(),
    });
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error}");
    ExitCode::from(if matches!(error, Error::Settings(_)) {
        2
    } else {
        1
    })
}
