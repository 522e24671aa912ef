//! `ringmill doctor`.

use std::path::PathBuf;

use super::failure::{Failure, Outcome, STATUS_FAILURE};
use super::output::{Format, Report, Table, row};
use crate::doctor::{Finding, Level, run_checks};

const AFTER_HELP: &str = "\
Run it as the broker's user, in the broker's container or unit. It changes nothing. The disk test
writes 64 MiB to a file without a name. The status is 1 if a check fails; a warning is no failure.

Examples:
  ringmill doctor
  ringmill doctor --data-dir /var/lib/ringmill --json";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Doctor {
    /// Where the broker keeps its data, or will
    #[arg(long, value_name = "DIR", default_value = "./data")]
    data_dir: PathBuf,
    /// Skip the disk test, and write nothing
    #[arg(long)]
    no_disk_test: bool,
    /// The broker's remote.storage.url, to check that it can be read
    #[arg(long, value_name = "URL", value_parser = crate::config::parse_store_url)]
    remote_storage_url: Option<String>,
    /// The broker's remote.storage.endpoint
    #[arg(long, value_name = "URL", value_parser = crate::config::parse_store_endpoint)]
    remote_storage_endpoint: Option<String>,
    #[command(flatten)]
    format: Format,
}

fn status(finding: &Finding) -> &'static str {
    match finding.level {
        Level::Ok => "ok",
        Level::Skipped => "skipped",
        Level::Warning => "warning",
        Level::Failure => "failed",
    }
}

impl Doctor {
    pub(super) fn run(self) -> Outcome {
        let store = self.remote_storage_url.map(|url| crate::io::StoreAddress {
            url,
            endpoint: self.remote_storage_endpoint,
        });
        let findings = run_checks(&self.data_dir, !self.no_disk_test, store);
        let cells = |(check, it): &(&str, Finding)| row![*check, status(it), &*it.text];
        let printed = if self.format.json {
            let rows = (findings.iter())
                .map(|it| Vec::from_iter(cells(it).into_iter().chain(row![it.1.fix.clone()])));
            Table::new("check status finding cure", rows).print(self.format)
        } else {
            // A fix is too long for a column.
            let fixes = (findings.iter())
                .filter_map(|(check, it)| Some(format!("{check}: {}.", it.fix.as_ref()?)));
            let checks = Table::new("check status finding", findings.iter().map(cells));
            let report = Report::default().table("checks", checks);
            report
                .list("cures", "cure", fixes.collect())
                .print(self.format)
        };
        match findings.iter().any(|(_, it)| it.level == Level::Failure) {
            true => Err(Failure::Reported(STATUS_FAILURE)),
            false => printed,
        }
    }
}
