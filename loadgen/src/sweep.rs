//! `loadgen sweep`: one workload on several profiles, in turns, so that drift hits all alike.

use std::path::{Path, PathBuf};

use clap::{Args, value_parser};

use crate::broker::{Rig, RigFlags};
use crate::compare::Comparison;
use crate::error::{Error, Result};
use crate::interrupt::Interrupt;
use crate::workload::Chosen;

#[derive(Args)]
pub struct Sweep {
    /// Names or files; the first is what the others are compared with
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
    rig: RigFlags,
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
        let (rig, labels) = (Rig::new(&self.rig, interrupt)?, self.labels());
        self.load.workload.check()?;
        for profile in &self.profiles {
            rig.check(profile.as_os_str())?;
        }
        let dir_of = |label: &str, round: usize| self.out.join(label).join((round + 1).to_string());
        std::fs::create_dir_all(&self.out).map_err(Error::writing(&self.out))?;
        let (count, repeat) = (labels.len(), usize::from(self.repeat));
        let mut verdict = Ok(());
        for turn in 0..count * repeat {
            // Back and forth, so that none always follows the same.
            let (round, step) = (turn / count, turn % count);
            let place = if round % 2 == 0 {
                step
            } else {
                count - 1 - step
            };
            let label = &labels[place];
            let report = rig.run(self.profiles[place].as_os_str(), label, &self.load.workload)?;
            report.write(&dir_of(label, round))?;
            eprintln!(
                "[{}/{}] {}: {}",
                turn + 1,
                count * repeat,
                label.escape_debug(),
                report.summary.headline()
            );
            verdict = verdict.and(report.summary.verdict());
        }
        let dirs: Vec<_> = (labels.iter())
            .flat_map(|label| (0..repeat).map(|round| dir_of(label, round)))
            .collect();
        let page = self.out.join("report.html");
        Comparison::load(&dirs)?.publish(Some(Path::new(&page)))?;
        eprintln!("wrote {page:?}");
        verdict
    }
}
