//! `ringmill user`.

use std::io::{IsTerminal, stdin};
use std::path::{Path, PathBuf};

use clap::Subcommand;
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::json;

use super::failure::{Failure, Outcome, for_each};
use super::output::{Cell, Format, Table, row, say};
use super::parse;
use super::target::Target;
use crate::auth::read_password;
use crate::auth::scram::Hash;

const EXAMPLES: &str = "\
Examples:
  ringmill user set ann --user admin --password-file admin.secret
  ringmill user list";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Users {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Create a user, or change its password
    #[command(alias = "create")]
    #[command(after_help = "Examples:\n  ringmill user set ann --new-password-file ann.secret")]
    Set {
        /// The user
        #[arg(value_parser = parse::name)]
        name: String,
        /// A file with its password [default: standard input, which is not shown]
        #[arg(long, value_name = "FILE")]
        new_password_file: Option<PathBuf>,
    },
    /// List the users and their SASL mechanisms
    #[command(after_help = "Examples:\n  ringmill user list --json")]
    List,
    /// Delete users. Their connections close, and their ACLs stay
    #[command(after_help = "Examples:\n  ringmill user delete ann bob")]
    Delete {
        /// The users
        #[arg(required = true, value_parser = parse::name)]
        names: Vec<String>,
    },
}

fn prompt_without_echo(question: &str) -> std::io::Result<String> {
    let (before, mut line) = (tcgetattr(stdin())?, String::new());
    let mut silent = before.clone();
    silent.local_modes.remove(LocalModes::ECHO);
    tcsetattr(stdin(), OptionalActions::Now, &silent)?;
    say(question);
    let read = stdin().read_line(&mut line);
    tcsetattr(stdin(), OptionalActions::Now, &before)?;
    read.map(|_| line.trim().to_owned())
}

fn new_password(file: Option<&Path>) -> Outcome<Vec<u8>> {
    if file.is_some() || !stdin().is_terminal() {
        return Ok(read_password(file.unwrap_or(Path::new("/dev/stdin")))?);
    }
    match [
        prompt_without_echo("The new password:")?,
        prompt_without_echo("Once more:")?,
    ] {
        [first, second] if first == second && !first.is_empty() => Ok(first.into()),
        _ => Err(Failure::Other(
            "the passwords are empty or do not match".into(),
        )),
    }
}

impl Users {
    pub(super) fn run(self) -> Outcome {
        let (client, format) = (&mut self.target.client()?, self.format);
        match self.command {
            Command::Set {
                name,
                new_password_file,
            } => {
                client.set_password(&name, &new_password(new_password_file.as_deref())?)?;
                let message = format!("Set the password of {name}.");
                format.confirm(message, json!({ "user": name, "status": "set" }))
            }
            Command::List => {
                let rows = client.users()?.into_iter().map(|it| {
                    let hashes = it
                        .credential_infos
                        .iter()
                        .filter_map(|it| Hash::from_code(it.mechanism));
                    let names = Vec::from_iter(hashes.map(Hash::name));
                    row![it.user, Cell::new(&names.join(","), names)]
                });
                Table::new("user mechanisms", rows).print(format)
            }
            Command::Delete { names } => for_each(&names, |name| {
                client.delete_user(name)?;
                let message = format!("Deleted {name}.");
                format.confirm(message, json!({ "user": name, "status": "deleted" }))
            }),
        }
    }
}
