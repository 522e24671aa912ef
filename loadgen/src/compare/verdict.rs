//! Which profile to use for a goal, and at what load.

use serde_json::{Value, json};

use super::statistics::{Change, FALSE_POSITIVE_RATE, Spread};
use super::{Comparison, Series};
use crate::broker::Conditions;
use crate::goal::Goal;
use crate::units::number;
use crate::workload::Rate;

/// Smaller differences in the machine's conditions are within the error of measuring them.
const BUSY_SHARE_MIN: f64 = 0.03;
const SYNC_RATIO_MIN: f64 = 1.2;

pub(super) struct Verdict {
    pub recommended: Option<String>,
    pub sentence: String,
}

impl Series {
    pub(super) fn score(&self, goal: Goal) -> Spread {
        Spread::of(self.summaries().map(|run| goal.score(run))).expect("JSON's numbers are finite")
    }

    pub(super) fn holds_rate(&self) -> bool {
        2 * self.summaries().filter(|run| run.holds_rate()).count() > self.runs.len()
    }

    pub(super) fn meets(&self, goal: Goal) -> bool {
        self.holds_rate() && goal.is_within_bound(self.score(goal).mean)
    }

    /// As in `20,000 records/s at p99 1.20 ms`.
    fn load(&self, goal: Goal) -> String {
        let throughput = match self.rate {
            Rate::PerSecond(rate) if self.holds_rate() => rate as f64,
            _ => self.score(Goal::Throughput).mean,
        };
        let throughput = Goal::Throughput.show(throughput);
        match goal {
            Goal::Throughput => throughput,
            _ => format!("{throughput} at {}", goal.show(self.score(goal).mean)),
        }
    }

    fn average(&self, of: impl Fn(&Conditions) -> Option<f64>) -> Option<f64> {
        let values = Vec::from_iter(self.summaries().filter_map(|run| of(run.machine.as_ref()?)));
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    }
}

/// The highest rate at which some profile meets the goal, or else the lowest.
pub(super) fn deciding_rate(points: &[Series], goal: Goal) -> Rate {
    let counts = |it: &&Series| goal.higher_is_better() || it.meets(goal);
    let highest = points.iter().filter(counts).map(|it| it.rate).max();
    (highest.or(points.iter().map(|it| it.rate).min())).expect("there are runs")
}

/// The one that is better than each of the others, or else those that the best does not beat.
/// Any profile could have won at any rate, so each gets a part of the allowed chance.
fn contenders(scores: &[Spread], higher_is_better: bool, rates: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..scores.len());
    order.sort_by(|a, b| scores[*a].mean.total_cmp(&scores[*b].mean));
    if higher_is_better {
        order.reverse();
    }
    let (best, chance) = (
        &scores[order[0]],
        FALSE_POSITIVE_RATE / (scores.len() * rates) as f64,
    );
    order.retain(|it| best.compared_at(&scores[*it], higher_is_better, chance) != Change::Better);
    order
}

/// How the machine was worse in the loser's runs, if by enough to explain its loss.
fn excuse(winner: &Series, loser: &Series, goal: Goal) -> Option<String> {
    let ratio = (loser.score(goal).mean / winner.score(goal).mean)
        .ln()
        .abs()
        .exp();
    let both = |of: fn(&Conditions) -> Option<f64>| loser.average(of).zip(winner.average(of));
    let cpu = |cause: &str, of| {
        let (theirs, ours) = both(of)?;
        // A pause delays the records that arrive during it, however long it is.
        let enough = goal.tail_share().unwrap_or(1.0 - ratio.sqrt().recip());
        (theirs - ours > enough.max(BUSY_SHARE_MIN)).then(|| {
            format!(
                "{cause} took {:.0}% of the CPUs in its runs, against {:.0}%",
                100.0 * theirs,
                100.0 * ours
            )
        })
    };
    let disk = || {
        let (theirs, ours) = both(|it| it.bare_sync_us)?;
        (theirs / ours > ratio.sqrt().max(SYNC_RATIO_MIN)).then(|| {
            format!(
                "a bare sync took {} µs before its runs, against {} µs",
                number(theirs),
                number(ours)
            )
        })
    };
    cpu("other virtual machines", |it| Some(it.steal_share))
        .or_else(|| cpu("other processes", |it| Some(it.others_share)))
        .or_else(disk)
}

fn listed(names: &[&str]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

impl Comparison {
    pub(super) fn verdict(&self) -> Verdict {
        match self.winner() {
            Ok(winner) => {
                let (label, command) = (&winner.label, &winner.runs[0].1.broker_command);
                let command = command.as_ref().map_or(".".to_owned(), |it| {
                    format!(": {}", crate::units::printable(it))
                });
                Verdict {
                    sentence: format!(
                        "For {}, use {label}, which holds {}{command}",
                        self.goal,
                        winner.load(self.goal)
                    ),
                    recommended: Some(label.clone()),
                }
            }
            Err(sentence) => Verdict {
                recommended: None,
                sentence,
            },
        }
    }

    /// The error says why there is none.
    fn winner(&self) -> Result<&Series, String> {
        let (goal, series) = (self.goal, &self.series);
        let failed = |it: &&Series| it.summaries().any(|run| run.outcome().is_err());
        if let Some(failed) = self.points.iter().find(failed) {
            return Err(format!(
                "No verdict: a run of {} failed its check.",
                failed.label
            ));
        }
        if let differences @ [_, ..] = &self.workload_differences()[..] {
            let names = crate::units::printable(&listed(differences));
            return Err(format!("No verdict: the workloads differ in {names}."));
        }
        let scores = Vec::from_iter(series.iter().map(|it| it.score(goal)));
        let mut rates = Vec::from_iter(self.points.iter().map(|it| it.rate));
        rates.sort();
        rates.dedup();
        let contenders = contenders(&scores, goal.higher_is_better(), rates.len());
        let best = &series[contenders[0]];
        let qualifies = |it: &Series| goal.higher_is_better() || it.meets(goal);
        if !qualifies(best) {
            let load = best.load(goal);
            let goal = if best.holds_rate() {
                format!("meets the goal of {goal}")
            } else {
                "holds the rate".to_owned()
            };
            return Err(format!(
                "No profile {goal}; the nearest is {}, with {load}.",
                best.label
            ));
        }
        if scores.iter().any(|it| it.runs < 2) {
            return Err("No verdict: each profile needs at least two runs.".to_owned());
        }
        if contenders.len() > 1 {
            let names = listed(&Vec::from_iter(
                contenders.iter().map(|it| &series[*it].label[..]),
            ));
            return Err(format!(
                "For {goal}, {names} tie; the best mean is {}.",
                best.load(goal)
            ));
        }
        let mut losers = series.iter().filter(|it| it.label != best.label);
        match losers.find_map(|it| Some((&it.label, excuse(best, it, goal)?))) {
            Some((loser, excuse)) => Err(format!(
                "No verdict: {} beat {loser}, but {excuse}.",
                best.label
            )),
            None => Ok(best),
        }
    }

    /// The contents of `summary.json`.
    pub fn summary(&self) -> Value {
        let Verdict {
            recommended,
            sentence,
        } = self.verdict();
        let point = |it: &Series| {
            let latency = |name| it.score(Goal::Latency(name, None)).mean;
            json!({
                "profile": it.label,
                "rate": it.rate,
                "runs": it.runs.len(),
                "records_per_s": it.score(Goal::Throughput).mean,
                "p50_us": latency("p50"),
                "p99_us": latency("p99"),
                "holds_rate": it.holds_rate(),
                "meets_goal": it.meets(self.goal),
            })
        };
        json!({
            "goal": self.goal.to_string(),
            "recommended": recommended,
            "verdict": sentence,
            "points": Vec::from_iter(self.points.iter().map(point)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Skewed, and one run in ten meets a stall.
    fn noisy(rng: &mut fastrand::Rng, typical: f64, runs: usize) -> Spread {
        let run = |_| {
            typical
                * (0.2 * (rng.f64() + rng.f64())).exp()
                * if rng.u8(..10) == 0 { 4.0 } else { 1.0 }
        };
        Spread::of((0..runs).map(run)).unwrap()
    }

    #[test]
    fn equal_profiles_are_told_apart_less_than_one_time_in_twenty() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for (profiles, runs) in [(2, 2), (2, 3), (2, 5), (2, 20), (4, 3), (4, 5)] {
            let has_winner = |_: &_| {
                let scores = Vec::from_iter((0..profiles).map(|_| noisy(rng, 1000.0, runs)));
                contenders(&scores, false, 1).len() == 1
            };
            let count = (0..4000).filter(has_winner).count();
            assert!(
                count < 200,
                "{count} times for {profiles} profiles of {runs} runs"
            );
        }
    }

    #[test]
    fn a_clearly_better_profile_is_nearly_always_found() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let is_found = |_: &_| {
            let scores = [5000.0, 1000.0, 5000.0].map(|typical| noisy(rng, typical, 10));
            contenders(&scores, false, 3) == [1]
        };
        assert!((0..1000).filter(is_found).count() > 950);
    }
}
