//! The `ringmill` command line.
//!
//! Results go to standard output. Messages go to standard error, which may be closed. [`failure`]
//! has the exit statuses.

mod acl;
pub(crate) mod apply;
mod cluster;
mod confirm;
mod consume;
mod data_dir;
mod doctor;
mod failure;
mod group;
mod log;
mod logging;
mod moves;
mod output;
mod parse;
mod produce;
mod quota;
mod serve;
mod share_group;
mod target;
mod top;
mod topic;
mod txn;
mod user;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::failure::{Outcome, STATUS_FAILURE, STATUS_USAGE, exit_code, fail};

#[derive(Parser)]
#[command(name = "ringmill", version, about, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  ringmill serve                        Run a broker on 127.0.0.1:9092, with its data in ./data
  ringmill serve --help                 Show its options
  ringmill cluster local                Run three nodes on this machine
  ringmill topic create orders -p 6     Create a topic
  ringmill produce orders orders.jsonl  Store each line of a file as a record
  ringmill consume orders --exit        Print them";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  ringmill completions bash > ~/.local/share/bash-completion/completions/ringmill
  ringmill completions fish > ~/.config/fish/completions/ringmill.fish
  ringmill completions zsh > ~/.zfunc/_ringmill";

#[derive(Subcommand)]
enum Command {
    /// Run the broker until SIGTERM or SIGINT
    Serve(Box<serve::Serve>),
    /// Create, inspect, change and delete topics
    Topic(topic::Topics),
    /// Store each line of a file, or of standard input, as a record
    Produce(produce::Produce),
    /// Print the records of topics
    Consume(consume::Consume),
    /// Inspect consumer groups, and move or delete their offsets
    Group(group::Groups),
    /// Inspect a cluster, move its partitions, or run one on this machine
    Cluster(cluster::Cluster),
    /// Show the busiest topics, partitions, clients and users
    Top(top::TopCommand),
    /// Inspect and abort transactions
    Txn(txn::Transactions),
    /// Create and delete the users who can log in
    User(user::Users),
    /// Add, list and delete ACLs
    Acl(acl::Acls),
    /// Set, list and delete quotas
    Quota(quota::Quotas),
    /// Print the topics, ACLs and quotas as TOML
    Export(apply::Export),
    /// Make the topics, ACLs and quotas match a TOML file
    Apply(apply::Apply),
    /// Read and check a data directory, without a broker
    Log(log::Logs),
    /// Check whether this machine suits the broker
    Doctor(doctor::Doctor),
    /// Print a script that completes these commands in a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

/// Call this before any other thread exists: the broker sets the signal mask that all inherit.
pub fn main() -> ExitCode {
    exit_code(match Cli::parse().command {
        Command::Serve(serve) => return serve.run(),
        Command::Cluster(cluster) => return cluster.run(),
        Command::Topic(topics) => topics.run(),
        Command::Produce(produce) => produce.run(),
        Command::Consume(consume) => consume.run(),
        Command::Group(groups) => groups.run(),
        Command::Txn(transactions) => transactions.run(),
        Command::User(users) => users.run(),
        Command::Acl(acls) => acls.run(),
        Command::Top(top) => top.run(),
        Command::Quota(quotas) => quotas.run(),
        Command::Export(export) => export.run(),
        Command::Apply(apply) => apply.run(),
        Command::Log(logs) => logs.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Completions { shell } => completions(shell),
    })
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    // The generator panics if its writer fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ringmill", &mut script);
    Ok(output::Stdout::new().write_all(&script)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words of the `ringmill` command in a line of shell.
    fn words(line: &str) -> Option<Vec<&str>> {
        let command = line
            .trim()
            .rsplit(" | ")
            .find(|it| it.starts_with("ringmill "))?;
        let words = command.split("  ").next()?.split(' ');
        let words = words.take_while(|word| !["|", ">", "<", "--help"].contains(word));
        Some(words.map(|word| word.trim_matches('\'')).collect())
    }

    fn assert_examples_parse(text: &str, place: &str) {
        let examples = Vec::from_iter(text.lines().filter_map(words));
        assert!(!examples.is_empty(), "{place} has no example");
        for example in examples {
            let error = Cli::try_parse_from(&example).err();
            assert!(error.is_none(), "{example:?}: {error:?}");
        }
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        Cli::command().debug_assert();
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string);
            assert_examples_parse(&help.unwrap_or_default(), command.get_name());
            commands.extend(command.get_subcommands().cloned());
        }
        assert_examples_parse(include_str!("../../docs/cli.md"), "the manual");
    }
}
