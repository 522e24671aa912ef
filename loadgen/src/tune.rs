//! `loadgen tune`: tries one setting at a time, keeps a value that wins twice, and confirms the
//! result with fresh runs.

use std::path::PathBuf;

use clap::Args;

use crate::broker::{Launcher, LauncherFlags};
use crate::compare::{Change, Spread};
use crate::error::{Error, Result};
use crate::goal::{self, Goal};
use crate::interrupt::Interrupt;
use crate::workload::{Chosen, Rate};

/// The settings to tune, with the values to try besides the default.
const CANDIDATES: [(&str, &[&str]); 6] = [
    ("shard.spin.us", &["2000"]),
    ("journal.linger.us", &["500", "2000"]),
    ("journal.bypass.bytes", &["16KiB", "1MiB"]),
    ("segment.write.bytes", &["256KiB"]),
    ("segment.write.depth", &["2"]),
    ("tail.cache.bytes", &["32MiB"]),
];
/// A trial must beat the best so far by this factor.
const GAIN_MIN: f64 = 1.05;
const CONFIRMING_RUNS: usize = 5;

fn beats(goal: Goal, score: f64, other: f64) -> bool {
    match goal.higher_is_better() {
        true => score > other * GAIN_MIN,
        false => score * GAIN_MIN < other,
    }
}

type Choices = Vec<(&'static str, &'static str)>;

fn profile_text(choices: &Choices) -> String {
    let line = |(setting, value): &(&str, &str)| format!("{setting} = {value:?}\n");
    choices.iter().map(line).collect()
}

#[derive(Args)]
pub struct Tune {
    /// throughput, or a bound on produce latency such as 'p99<2ms'
    #[arg(long, value_parser = goal::parse)]
    goal: Goal,
    /// Write the winning profile here
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    pub load: Chosen,
    #[command(flatten)]
    launcher: LauncherFlags,
}

impl Tune {
    pub fn run(&self, interrupt: &Interrupt) -> Result<()> {
        let workload = &self.load.at_one_rate()?;
        if self.goal.higher_is_better() && workload.rate != Rate::Max {
            return Err(Error::Settings("--goal throughput needs --rate max".into()));
        }
        // Check that the directory is writable before the long search, without touching an existing
        // profile.
        let place = self.out.parent().filter(|it| !it.as_os_str().is_empty());
        let trial = tempfile::NamedTempFile::new_in(place.unwrap_or(".".as_ref()));
        let trial = trial.map_err(Error::writing(&self.out))?;
        let launcher = Launcher::new(&self.launcher, workload, interrupt)?;
        let measure = |choices: &Choices| {
            std::fs::write(&trial, profile_text(choices)).map_err(Error::writing(trial.path()))?;
            let run = launcher
                .run(trial.path().as_os_str(), "trial", workload)?
                .summary;
            run.outcome()?;
            let score = self.goal.score(&run);
            let named: Vec<_> = choices
                .iter()
                .map(|(setting, value)| format!("{setting}={value}"))
                .collect();
            let named = if named.is_empty() {
                "balanced".to_owned()
            } else {
                named.join(" ")
            };
            eprintln!("{:>24}  {named}", self.goal.show(score));
            Ok(score)
        };
        let winner = search(self.goal, measure)?;
        eprintln!("confirming with fresh runs");
        let (choices, score, finding) = confirm(self.goal, winner, measure)?;
        let text = format!(
            "# Written by loadgen tune.\n# {finding}\n{}",
            profile_text(&choices)
        );
        std::fs::write(&self.out, &text).map_err(Error::writing(&self.out))?;
        crate::print(text);
        (self.goal.is_within_bound(score).then_some(()))
            .ok_or_else(|| Error::GoalMissed(self.goal.show(score)))
    }
}

fn search(goal: Goal, mut measure: impl FnMut(&Choices) -> Result<f64>) -> Result<Choices> {
    let mut best = Choices::new();
    let mut best_score = measure(&best)?;
    for (setting, values) in CANDIDATES {
        for value in values {
            let others = best
                .iter()
                .copied()
                .filter(|(chosen, _)| *chosen != setting);
            let trial: Choices = others.chain([(setting, *value)]).collect();
            if !beats(goal, measure(&trial)?, best_score) {
                continue;
            }
            // One win may be luck, or the machine may have changed since.
            best_score = measure(&best)?;
            let again = measure(&trial)?;
            if beats(goal, again, best_score) {
                (best, best_score) = (trial, again);
            }
        }
    }
    Ok(best)
}

/// Returns the settings to write, their score, and a sentence on the result.
fn confirm(
    goal: Goal,
    winner: Choices,
    mut measure: impl FnMut(&Choices) -> Result<f64>,
) -> Result<(Choices, f64, String)> {
    let (mut default, mut tuned) = (Vec::new(), Vec::new());
    for _ in 0..CONFIRMING_RUNS {
        default.push(measure(&Choices::new())?);
        if !winner.is_empty() {
            tuned.push(measure(&winner)?);
        }
    }
    let default = Spread::of(default).expect("there were runs");
    let shown = goal.show(default.mean);
    Ok(match Spread::of(tuned) {
        Some(tuned) if tuned.compared_to(&default, goal.higher_is_better()) == Change::Better => {
            let finding = format!(
                "In fresh runs: {}, and {shown} on balanced.",
                goal.show(tuned.mean)
            );
            (winner, tuned.mean, finding)
        }
        _ => {
            let finding =
                format!("Nothing beat balanced by more than the noise. In fresh runs: {shown}.");
            (Choices::new(), default.mean, finding)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_keeps_real_gains_and_drops_a_lucky_one() {
        let mut luck = Some(2.0);
        let measure = |choices: &Choices| {
            let factor = |choice: &(&str, &str)| match *choice {
                ("journal.linger.us", "500") => 1.2,
                ("journal.linger.us", "2000") => 1.5,
                ("segment.write.bytes", _) => luck.take().unwrap_or(1.0),
                ("segment.write.depth", _) => 1.1,
                _ => 0.9,
            };
            Ok(choices.iter().map(factor).product())
        };
        let expected = [("journal.linger.us", "2000"), ("segment.write.depth", "2")];
        assert_eq!(search(Goal::Throughput, measure).unwrap(), expected);
    }

    #[test]
    fn a_winner_within_the_noise_is_not_written() {
        let goal = goal::parse(" P99 < 2ms").unwrap();
        for (scores, expected) in [([10, 7, 12, 8, 11, 9], 1), ([10, 7, 12, 13, 11, 9], 0)] {
            let mut scores = scores.into_iter().cycle().map(f64::from);
            let winner = vec![("shard.spin.us", "2000")];
            let confirmed = confirm(goal, winner, |_| Ok(scores.next().unwrap()));
            assert_eq!(confirmed.unwrap().0.len(), expected);
        }
    }
}
