//! `loadgen sweep`: one workload on several profiles and at several rates, interleaved so that
//! drift affects all alike.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::{Args, value_parser};

use crate::broker::{Launcher, LauncherFlags};
use crate::compare::{Comparison, find_runs};
use crate::error::{Error, Result};
use crate::goal::{self, Goal};
use crate::interrupt::Interrupt;
use crate::report::{RESULT_FILE, Report};
use crate::workload::{Chosen, Rate, Rates, Workload};

/// The rates that a search tries, in each power of ten.
const RATE_STEPS: [u64; 10] = [100, 125, 160, 200, 250, 320, 400, 500, 630, 800];

#[derive(Args)]
pub struct Sweep {
    /// Profile names or files; the first is the baseline
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', required = true)]
    profiles: Vec<PathBuf>,
    /// throughput, or a bound on produce latency such as 'p99<5ms' [default: throughput at --rate max, else the lowest p99]
    #[arg(long, value_parser = goal::parse)]
    goal: Option<Goal>,
    /// Runs of each profile at each rate
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..=100))]
    repeat: u16,
    /// Write each run's files, summary.json and report.html here
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    pub load: Chosen,
    #[command(flatten)]
    launcher: LauncherFlags,
}

/// Bisects the rates up to `capacity`. Returns the highest that `meets` the goal and the one above
/// it, as far as there are such.
fn search(capacity: f64, mut meets: impl FnMut(u64) -> Result<bool>) -> Result<Vec<u64>> {
    let all = (0..7).flat_map(|power| RATE_STEPS.map(|step| step * 10_u64.pow(power)));
    let rates = Vec::from_iter(all.take_while(|rate| *rate as f64 <= capacity.max(100.0) * 1.25));
    let (mut low, mut high) = (0, rates.len());
    while low < high {
        let middle = low.midpoint(high);
        match meets(rates[middle])? {
            true => low = middle + 1,
            false => high = middle,
        }
    }
    Ok(rates[low.saturating_sub(1)..rates.len().min(low + 1)].to_vec())
}

/// An earlier sweep's runs would pass for repeats of this one, which overwrites only some of them.
fn forget_runs(dir: &Path) -> Result<()> {
    let mut earlier = Vec::new();
    if dir.exists() {
        find_runs(dir, 0, &mut earlier)?;
    }
    let mut files = earlier.iter().map(|it| it.join(RESULT_FILE));
    files.try_for_each(|it| std::fs::remove_file(&it).map_err(Error::writing(&it)))
}

impl Sweep {
    /// A profile that is given twice, as a control, gets a second name.
    fn labels(&self) -> Vec<String> {
        let mut labels: Vec<String> = Vec::new();
        for profile in &self.profiles {
            let stem = profile.file_stem().unwrap_or_default().to_string_lossy();
            let mut label = stem.trim().to_owned();
            while label.starts_with('.') || labels.contains(&label) {
                label = format!("{}-again", label.trim_start_matches('.'));
            }
            labels.push(label);
        }
        labels
    }

    fn measure(
        &self,
        launcher: &Launcher,
        (profile, rate): (usize, Rate),
        turn: &str,
    ) -> Result<Report> {
        let (label, workload) = (
            &self.labels()[profile],
            Workload {
                rate,
                ..self.load.workload.clone()
            },
        );
        let report = launcher.run(self.profiles[profile].as_os_str(), label, &workload)?;
        eprintln!(
            "[{turn}] {}: {}",
            label.escape_debug(),
            report.summary.headline()
        );
        Ok(report)
    }

    /// A search's own runs are single and were picked for their results, so they only choose the
    /// rates. The lowest is there to give the curves a start.
    fn rates(&self, launcher: &Launcher) -> Result<Vec<Rate>> {
        let goal = match (&self.load.rates, self.goal) {
            (Rates::List(rates), _) => return Ok(rates.clone()),
            (Rates::Auto, Some(goal @ Goal::Latency(_, Some(_)))) => goal,
            (Rates::Auto, _) => return Ok(vec![Rate::Max]),
        };
        let mut rates = BTreeSet::new();
        for profile in 0..self.profiles.len() {
            let try_at = |rate| {
                let run = self.measure(launcher, (profile, rate), "search")?.summary;
                run.outcome().map(|()| run)
            };
            rates.extend(search(try_at(Rate::Max)?.records_per_s, |rate| {
                let run = try_at(Rate::PerSecond(rate))?;
                Ok(run.holds_rate() && goal.is_within_bound(goal.score(&run)))
            })?);
        }
        rates.extend(rates.first().map(|lowest| lowest / 2));
        Ok(rates.into_iter().map(Rate::PerSecond).collect())
    }

    /// Adds each finished run's directory to `dirs`.
    fn run_all(&self, launcher: &Launcher, dirs: &mut Vec<PathBuf>) -> Result<()> {
        let (rates, labels, mut outcome) = (self.rates(launcher)?, self.labels(), Ok(()));
        let mut profiles = Vec::from_iter(0..labels.len());
        let total = rates.len() * labels.len() * usize::from(self.repeat);
        for round in 1..=self.repeat {
            for &rate in &rates {
                for &profile in &profiles {
                    let report = self.measure(
                        launcher,
                        (profile, rate),
                        &format!("{}/{total}", dirs.len() + 1),
                    )?;
                    let mut dir = self.out.join(&labels[profile]);
                    if dirs.len() < labels.len() {
                        forget_runs(&dir)?;
                    }
                    dir.extend((rates.len() > 1).then(|| format!("rate-{rate}")));
                    dir.push(round.to_string());
                    report.write(&dir)?;
                    dirs.push(dir);
                    outcome = outcome.and(report.summary.outcome());
                }
            }
            // So that no profile always follows the same one.
            profiles.reverse();
        }
        outcome
    }

    pub fn run(&self, interrupt: &Interrupt) -> Result<()> {
        if self.load.rates == Rates::Auto
            && matches!(self.goal, None | Some(Goal::Latency(_, None)))
        {
            let message =
                "--rate auto needs --goal throughput, or a bound such as --goal 'p99<5ms'";
            return Err(Error::Settings(message.to_owned()));
        }
        let launcher = Launcher::new(&self.launcher, &self.load.workload, interrupt)?;
        for profile in &self.profiles {
            launcher.check(profile.as_os_str())?;
        }
        std::fs::create_dir_all(&self.out).map_err(Error::writing(&self.out))?;
        let mut dirs = Vec::new();
        let outcome = self.run_all(&launcher, &mut dirs);
        drop(launcher);
        // The runs that finished are reported even if the sweep did not.
        if !dirs.is_empty() {
            let comparison = Comparison::load(&dirs, self.goal)?;
            let (page, summary) = (self.out.join("report.html"), self.out.join("summary.json"));
            comparison.publish(Some(&page))?;
            std::fs::write(&summary, format!("{:#}\n", comparison.summary()))
                .map_err(Error::writing(&summary))?;
            eprintln!("wrote {page:?}");
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_brackets_the_highest_rate_in_a_few_runs() {
        for (limit, expected) in [
            (10, &[100][..]),
            (4500, &[4000, 5000]),
            (1 << 30, &[100_000]),
        ] {
            let mut runs = 0;
            let meets = |rate| {
                runs += 1;
                Ok(rate <= limit)
            };
            assert_eq!(search(90_000.0, meets).unwrap(), expected);
            assert!(runs <= 5);
        }
    }
}
