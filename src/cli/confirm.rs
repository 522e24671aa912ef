//! Asks before a command does what cannot be undone.

use std::io::{IsTerminal, Write, stderr, stdin};

use super::failure::{Failure, Outcome};
use super::output::printable;

#[derive(clap::Args, Clone, Copy)]
pub(super) struct Confirmation {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    pub(super) fn can_ask() -> bool {
        stdin().is_terminal() && stderr().is_terminal()
    }

    /// Asks at a terminal. A script goes ahead.
    pub(super) fn ask(self, question: &str) -> Outcome {
        if self.yes || !Self::can_ask() {
            return Ok(());
        }
        write!(stderr(), "{} [y/N] ", printable(question.as_bytes()))?;
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        match &answer.trim().to_ascii_lowercase()[..] {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::Other("nothing was changed".into())),
        }
    }

    /// As [`Self::ask`], but a script must say `--yes`.
    pub(super) fn require(self, question: &str) -> Outcome {
        match self.yes || Self::can_ask() {
            true => self.ask(question),
            false => Err(Failure::Other(
                "nothing was changed. Add --yes to go ahead".into(),
            )),
        }
    }
}
