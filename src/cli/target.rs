//! The flags that every client command has, and the client that they describe.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::failure::STATUS_INTERRUPTED;
use super::parse;
use crate::client::{Client, Dialer, Options, SecurityFlags, variable};
use crate::config::HostPort;
use crate::io::system::StopSignals;

const CLIENT_ID: &str = "ringmill";
const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a command may take to wind down after a signal.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Target {
    /// The bootstrap brokers, comma-separated [default: RINGMILL_BOOTSTRAP, or 127.0.0.1:9092]
    #[arg(
        short,
        long,
        global = true,
        value_name = "HOST:PORT",
        value_delimiter = ','
    )]
    #[arg(visible_alias = "bootstrap-server")]
    bootstrap: Vec<HostPort>,
    /// How long to retry while a leader or coordinator is unavailable
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse::duration)]
    #[arg(default_value = "30s")]
    timeout: Duration,
    #[command(flatten)]
    security: SecurityFlags,
}

impl Target {
    pub(super) fn client(&self) -> io::Result<Client> {
        self.client_until(Arc::default())
    }

    /// For a command that must finish cleanly: SIGINT or SIGTERM asks it to stop, and a second
    /// signal kills it. Call this before any other thread exists.
    pub(super) fn stoppable_client(&self) -> io::Result<Client> {
        let (signals, stop) = (StopSignals::block(), Arc::<AtomicBool>::default());
        let client = self.client_until(stop.clone())?;
        std::thread::spawn(move || {
            while !signals.wait(Duration::from_secs(3600)) {}
            stop.store(true, Ordering::Relaxed);
            signals.wait(STOP_TIMEOUT);
            std::process::exit(STATUS_INTERRUPTED.into());
        });
        Ok(client)
    }

    fn client_until(&self, stop: Arc<AtomicBool>) -> io::Result<Client> {
        let (security, from_file) = self.security.load_with_environment()?;
        let from_file = from_file.map(|it| ("bootstrap.servers", it));
        let (place, list) = from_file
            .or_else(|| Some(("RINGMILL_BOOTSTRAP", variable("RINGMILL_BOOTSTRAP")?)))
            .unwrap_or(("", DEFAULT_BOOTSTRAP.into()));
        // Kafka's clients take a listener's name in front, and ignore it.
        let address = |text: &str| {
            text.trim()
                .rsplit("://")
                .next()
                .unwrap_or_default()
                .parse()
                .map_err(|why| io::Error::other(format!("{place} has {text:?}: {why}")))
        };
        let bootstrap = match self.bootstrap.is_empty() {
            true => list
                .trim_end_matches(',')
                .split(',')
                .map(address)
                .collect::<io::Result<_>>()?,
            false => self.bootstrap.clone(),
        };
        Ok(Client::new(Options {
            bootstrap,
            dialer: Dialer {
                client_id: CLIENT_ID,
                wait: self.timeout.min(CONNECT_TIMEOUT),
                security,
            },
            timeout: self.timeout,
            stop,
        }))
    }
}
