//! `ringmill serve`. Values stay text here: `config` checks them, whatever their source.

use std::path::PathBuf;
use std::process::ExitCode;

use super::{STATUS_FAILURE, STATUS_USAGE, fail, logging};
use crate::config::{self, Loaded, Settings, Source, Sources};

const AFTER_HELP: &str = "\
Flags beat RINGMILL_* variables, such as RINGMILL_NUM_PARTITIONS, which beat the config file,
which beats the profile. Every setting is listed in docs/configuration.md.

Listening beyond loopback requires authentication, or --auth none on a network that you trust.

Examples:
  ringmill serve
  ringmill serve --data-dir /var/lib/ringmill --cpus 0-3 --memory 4GiB
  ringmill serve --auth none --listen 0.0.0.0:9092 --advertise broker-1.example.com:9092
  ringmill serve --auth none --node-id 1 --listen a:9092 --cluster-listen a:9093 --seeds a:9093,b:9093,c:9093
  ringmill serve --tls-cert tls.crt --tls-key tls.key --auth sasl --admin-user admin --admin-password-file secret
  ringmill serve --config ringmill.toml --set num.partitions=6 --set log.level=debug";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true, allow_negative_numbers = true)]
pub(super) struct Serve {
    /// Read settings from a TOML or .properties file [env: RINGMILL_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Tune for a goal: balanced, throughput, latency, small, or a file [env: RINGMILL_PROFILE]
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<PathBuf>,
    /// Set any setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Where the logs and metadata are kept [default: ./data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where Kafka clients connect [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address clients are told to use [default: follows --listen]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Where the HTTP API, the console, health probes and metrics are served [default: 127.0.0.1:8082]
    #[arg(long, value_name = "HOST:PORT|off")]
    http: Option<String>,
    /// How many shards run [default: one for each CPU]
    #[arg(long, value_name = "N")]
    shards: Option<String>,
    /// The CPUs to pin shards to, such as 0-3,8 [default: all that are allowed]
    #[arg(long, value_name = "LIST")]
    cpus: Option<String>,
    /// The memory budget of the whole broker, such as 512MiB [default: auto]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// This broker's id [default: 1]
    #[arg(long, value_name = "N")]
    node_id: Option<String>,
    /// Where the other nodes of a cluster connect [default: off]
    #[arg(long, value_name = "HOST:PORT")]
    cluster_listen: Option<String>,
    /// The cluster addresses of the initial voters, the same on every node
    #[arg(long, value_name = "HOST:PORT,...")]
    seeds: Option<String>,
    /// This broker's rack; replicas are spread over racks
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,
    /// Use TLS on every port, with this certificate chain in PEM form
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<String>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<String>,
    /// Accept only clients with a certificate from one of these CAs
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<String>,
    /// With sasl, clients must authenticate and ACLs are enforced; with none, anyone may connect,
    /// even beyond loopback
    #[arg(long, value_name = "none|sasl")]
    auth: Option<String>,
    /// A super user, who is exempt from ACLs
    #[arg(long, value_name = "NAME")]
    admin_user: Option<String>,
    /// A file with that user's password
    #[arg(long, value_name = "FILE")]
    admin_password_file: Option<String>,
}

impl Serve {
    pub(super) fn run(self) -> ExitCode {
        let Loaded {
            settings,
            ignored,
            not_needed,
        } = match config::load(&self.into_sources()) {
            Ok(loaded) => loaded,
            Err(error) => return fail(STATUS_USAGE, error),
        };
        logging::start(settings.log_level, settings.logs_json);
        for variable in ignored {
            tracing::warn!("ignoring {variable}");
        }
        if !not_needed.is_empty() {
            tracing::info!(
                "these settings of Kafka's are not needed: {}",
                not_needed.join(", ").escape_debug()
            );
        }
        log_given(&settings);
        let logs_json = settings.logs_json;
        match crate::server::run(settings) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) if logs_json => {
                tracing::error!("{error}");
                STATUS_FAILURE.into()
            }
            Err(error) => fail(STATUS_FAILURE, error),
        }
    }

    fn into_sources(self) -> Sources {
        let flags = [
            ("--data-dir", self.data_dir),
            ("--listen", self.listen),
            ("--advertise", self.advertise),
            ("--http", self.http),
            ("--shards", self.shards),
            ("--cpus", self.cpus),
            ("--memory", self.memory),
            ("--node-id", self.node_id),
            ("--cluster-listen", self.cluster_listen),
            ("--seeds", self.seeds),
            ("--rack", self.rack),
            ("--tls-cert", self.tls_cert),
            ("--tls-key", self.tls_key),
            ("--tls-client-ca", self.tls_client_ca),
            ("--auth", self.auth),
            ("--admin-user", self.admin_user),
            ("--admin-password-file", self.admin_password_file),
        ];
        Sources {
            profile: self.profile,
            file: self.config,
            environment: std::env::vars_os().collect(),
            assignments: self.set,
            flags: (flags.into_iter())
                .filter_map(|(flag, value)| Some((flag, value?)))
                .collect(),
        }
    }
}

/// With several sources, this line is how a user learns which value won.
fn log_given(settings: &Settings) {
    let given: Vec<_> = (settings.layers().describe_broker().into_iter())
        .filter(|setting| setting.source == Source::Broker)
        .filter_map(|setting| {
            Some(format!(
                "{}={}",
                setting.name,
                setting.value?.escape_debug()
            ))
        })
        .collect();
    if !given.is_empty() {
        tracing::info!("settings {}", given.join(" "));
    }
}
