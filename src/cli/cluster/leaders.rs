//! `ringmill cluster elect` and `voter`.

use clap::Subcommand;
use serde_json::json;

use crate::cli::confirm::Confirmation;
use crate::cli::failure::{Failure, Outcome, for_each};
use crate::cli::output::{Format, counted};
use crate::cli::parse;
use crate::cli::target::Target;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmill cluster elect
  ringmill cluster elect orders --partition 3 --unclean")]
pub(super) struct Elect {
    /// Only this topic
    #[arg(value_parser = parse::name)]
    topic: Option<String>,
    /// Only these partitions, between commas
    #[arg(
        short,
        long,
        value_name = "N",
        value_delimiter = ',',
        requires = "topic"
    )]
    partition: Vec<i32>,
    /// Where there is no leader, elect the longest log that is up. This can lose acknowledged records
    #[arg(long)]
    unclean: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

impl Elect {
    pub(super) fn run(self) -> Outcome {
        let client = &mut self.target.client()?;
        let topics = match &self.topic {
            Some(name) => vec![client.topic(name)?],
            None => client.topics()?,
        };
        let mut partitions = Vec::new();
        for topic in topics {
            let is_due =
                |index: i32| !self.unclean || topic.partitions[index as usize].leader_id < 0;
            partitions.extend(
                topic
                    .select(&self.partition)?
                    .into_iter()
                    .filter(|it| is_due(it.index)),
            );
        }
        if let Some(first) = partitions.first().filter(|_| self.unclean) {
            let count = counted(partitions.len(), "partition");
            (self.confirmation).require(&format!(
                "Elect leaders that may lack acknowledged records for {count}, such as {first}?"
            ))?;
        }
        let is_for_all = self.topic.is_none() && !self.unclean;
        let outcomes = client.elect((!is_for_all).then_some(&partitions), self.unclean)?;
        let elected = Vec::from_iter(
            outcomes
                .iter()
                .filter(|it| it.1.is_ok())
                .map(|it| it.0.to_string()),
        );
        self.format.confirm(
            format_args!("Changed {}.", counted(elected.len(), "leader")),
            json!({ "elected": elected }),
        )?;
        for_each(&Vec::from_iter(outcomes.into_values()), |it| {
            it.clone().map_err(Failure::from)
        })
    }
}

#[derive(clap::Args)]
#[command(after_help = "\
The cluster keeps three voters by itself. `ringmill cluster status` shows them.

Examples:
  ringmill cluster voter add 4")]
pub(super) struct Voter {
    #[command(subcommand)]
    command: VoterCommand,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum VoterCommand {
    /// Give a running node a vote in the metadata quorum
    #[command(after_help = "Examples:\n  ringmill cluster voter add 4")]
    Add {
        /// The node's id
        #[arg(value_name = "N")]
        node: i32,
    },
    /// Take a node's vote away
    #[command(after_help = "Examples:\n  ringmill cluster voter remove 1")]
    Remove {
        /// The node's id
        #[arg(value_name = "N")]
        node: i32,
    },
}

impl Voter {
    pub(super) fn run(self) -> Outcome {
        let (node, votes, state) = match self.command {
            VoterCommand::Add { node } => (node, true, "a voter"),
            VoterCommand::Remove { node } => (node, false, "no voter"),
        };
        self.target.client()?.set_voting(node, votes)?;
        self.format.confirm(
            format_args!("Node {node} is {state}."),
            json!({ "node": node, "voter": votes }),
        )
    }
}
