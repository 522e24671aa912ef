//! The settings of tiered storage.

use std::time::Duration;

use super::format::Format;
use super::{ConfigError, Settings, TopicConfig};

/// How long a limit in milliseconds and one in bytes keep records. `None` is no limit.
type Retention = (Option<i64>, Option<u64>);

/// Credentials must not be in a URL, which is logged and described.
fn is_plain(url: &str) -> bool {
    !url.contains(['@', '?', '#']) && !url.contains(char::is_control)
}

fn split_scheme(text: &str) -> Option<(String, &str)> {
    let (scheme, rest) = text.trim().split_once("://")?;
    Some((scheme.to_ascii_lowercase(), rest.trim_end_matches('/'))).filter(|_| is_plain(rest))
}

pub(super) struct StoreUrl;

impl Format<String> for StoreUrl {
    fn accepts(&self) -> String {
        "s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///PATH".to_owned()
    }

    fn read(&self, text: &str) -> Option<String> {
        let (scheme, rest) = split_scheme(text)?;
        let path = match &scheme[..] {
            "file" => rest.strip_prefix('/')?,
            "s3" | "gs" | "az" => rest,
            _ => return None,
        };
        path.split('/')
            .all(|it| !["", ".", ".."].contains(&it))
            .then(|| format!("{scheme}://{rest}"))
    }

    fn show(&self, url: &String) -> Option<String> {
        Some(url.clone())
    }
}

pub(super) struct StoreEndpoint;

impl Format<String> for StoreEndpoint {
    fn accepts(&self) -> String {
        "an https or http URL".to_owned()
    }

    fn read(&self, text: &str) -> Option<String> {
        let (scheme, rest) = split_scheme(text)?;
        let url = format!("{scheme}://{rest}");
        (["https", "http"].contains(&&scheme[..]) && url.parse::<hyper::Uri>().is_ok())
            .then_some(url)
    }

    fn show(&self, url: &String) -> Option<String> {
        Some(url.clone())
    }
}

pub(crate) fn parse_store_url(text: &str) -> Result<String, String> {
    StoreUrl.parse(text)
}

pub(crate) fn parse_store_endpoint(text: &str) -> Result<String, String> {
    StoreEndpoint.parse(text)
}

impl Settings {
    pub(super) fn check_remote(&self) -> Result<(), ConfigError> {
        let needs_url = self.remote_endpoint.is_some()
            || self.topic_defaults.remote_storage
            || self.remote_system;
        let problem = match &self.remote_url {
            None if needs_url => "tiered storage needs remote.storage.url",
            Some(url) if url.starts_with("file:") && self.remote_endpoint.is_some() => {
                "a directory has no remote.storage.endpoint"
            }
            _ => return Ok(()),
        };
        Err(ConfigError(problem.to_owned()))
    }

    /// An upload that takes less than this is never too old to be committed.
    pub(crate) fn remote_generation_time(&self) -> Duration {
        (self.remote_history / 8).max(4 * self.remote_upload_interval)
    }

    /// How long a partition's records stay in an object that it shares with others.
    pub(crate) fn remote_shared_time(&self) -> Duration {
        self.remote_history.max(4 * self.remote_upload_interval)
    }
}

impl TopicConfig {
    pub(crate) fn uploads(&self) -> bool {
        self.remote_storage && !self.remote_copy_disable
    }

    /// -2 stands for the topic's retention, and -1 for no limit.
    pub(crate) fn local_retention(&self) -> Retention {
        let (ms, bytes) = if self.cleanup_policy.delete {
            (self.retention_ms, self.retention_bytes)
        } else {
            (None, None)
        };
        (
            if self.local_retention_ms == -2 {
                ms
            } else {
                Some(self.local_retention_ms).filter(|it| *it >= 0)
            },
            if self.local_retention_bytes == -2 {
                bytes
            } else {
                self.local_retention_bytes.try_into().ok()
            },
        )
    }

    /// `None` if records are uploaded at once. Otherwise a segment waits until it is past either limit.
    pub(crate) fn copy_lag(&self) -> Option<Retention> {
        let (ms, bytes) = self.local_retention();
        let ms = if self.remote_copy_lag_ms == -1 {
            ms
        } else {
            Some(self.remote_copy_lag_ms)
        };
        let bytes = self.remote_copy_lag_bytes.try_into().ok().or(bytes);
        (ms != Some(0) && bytes != Some(0)).then_some((ms, bytes))
    }

    /// As in Kafka, the disk cannot keep more than the topic does.
    pub(super) fn check_remote(&self) -> Result<(), ConfigError> {
        let exceeds = |local: i64, total: Option<i64>| {
            self.remote_storage && total.is_some_and(|total| local == -1 || local > total)
        };
        let unit = match () {
            () if exceeds(self.local_retention_ms, self.retention_ms) => "ms",
            () if exceeds(
                self.local_retention_bytes,
                self.retention_bytes.map(|it| it as i64),
            ) =>
            {
                "bytes"
            }
            () => return Ok(()),
        };
        Err(ConfigError(format!(
            "local.retention.{unit} must not exceed retention.{unit}"
        )))
    }
}
