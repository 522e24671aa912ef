//! A load generator for any broker that speaks the Kafka protocol.
//!
//! `workload` says what to send, `client` talks to brokers, `run` drives and checks the load,
//! and `report` holds what was measured.

mod client;
mod error;
mod report;
mod run;
mod units;
mod workload;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use error::{Error, Result};
use workload::{Target, Workload};

/// A load generator for Kafka-protocol brokers.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Produce and consume, check what is read, and report throughput and latency
    Run(RunArgs),
}

#[derive(Args)]
struct RunArgs {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    workload: Workload,
    /// Write result.json, produce.hlog and end-to-end.hlog here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn main() -> ExitCode {
    let Command::Run(args) = Cli::parse().command;
    match run_command(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run_command(args: &RunArgs) -> Result<()> {
    if let Some(dir) = &args.out {
        std::fs::create_dir_all(dir).map_err(Error::writing(dir))?;
    }
    let report = run::run(&args.target, &args.workload)?;
    // A closed pipe must not cost the files or the verdict.
    let _ = write!(io::stdout(), "{}", report.summary);
    for warning in &report.summary.warnings {
        eprintln!("warning: {warning}");
    }
    if let Some(dir) = &args.out {
        report.write(dir)?;
    }
    report.summary.verdict()
}
