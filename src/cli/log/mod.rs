//! `ringmill log`.

mod dump;
mod verify;

use clap::Subcommand;

use super::failure::Outcome;
use super::output::Format;

const EXAMPLES: &str = "\
Examples:
  ringmill log verify ./data
  ringmill log dump ./data/orders-0 --records";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Logs {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Print the batches of a partition, or of one segment
    Dump(dump::Dump),
    /// Check every batch of a stopped broker, and change nothing
    Verify(verify::Verify),
}

impl Logs {
    pub(super) fn run(self) -> Outcome {
        match self.command {
            Command::Dump(dump) => dump.run(self.format),
            Command::Verify(verify) => verify.run(self.format),
        }
    }
}
