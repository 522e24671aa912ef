//! `loadgen sweep`: one workload on several profiles, interleaved so that drift affects all alike.

use std::path::{Path, PathBuf};

use clap::{Args, value_parser};

use crate::broker::{Launcher, LauncherFlags};
use crate::compare::Comparison;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::workload::Chosen;

#[derive(Args)]
pub struct Sweep {
    /// Profile names or files; the first is the baseline
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', required = true)]
    profiles: Vec<PathBuf>,
    /// Runs of each profile
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..=100))]
    repeat: u16,
    /// Write each run's files and report.html here
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    pub load: Chosen,
    #[command(flatten)]
    launcher: LauncherFlags,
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

    pub fn run(&self, interrupt: &Interrupt) -> Result<()> {
        let (launcher, labels) = (Launcher::new(&self.launcher, interrupt)?, self.labels());
        self.load.workload.check()?;
        for profile in &self.profiles {
            launcher.check(profile.as_os_str())?;
        }
        let dir_of = |label: &str, round: usize| self.out.join(label).join((round + 1).to_string());
        std::fs::create_dir_all(&self.out).map_err(Error::writing(&self.out))?;
        let (count, repeat) = (labels.len(), usize::from(self.repeat));
        let mut outcome = Ok(());
        for turn in 0..count * repeat {
            // Alternate the order, so that no profile always follows the same one.
            let (round, step) = (turn / count, turn % count);
            let place = if round % 2 == 0 {
                step
            } else {
                count - 1 - step
            };
            let label = &labels[place];
            let report =
                launcher.run(self.profiles[place].as_os_str(), label, &self.load.workload)?;
            report.write(&dir_of(label, round))?;
            eprintln!(
                "[{}/{}] {}: {}",
                turn + 1,
                count * repeat,
                label.escape_debug(),
                report.summary.headline()
            );
            outcome = outcome.and(report.summary.outcome());
        }
        let dirs: Vec<_> = (labels.iter())
            .flat_map(|label| (0..repeat).map(|round| dir_of(label, round)))
            .collect();
        let page = self.out.join("report.html");
        Comparison::load(&dirs)?.publish(Some(Path::new(&page)))?;
        eprintln!("wrote {page:?}");
        outcome
    }
}
