//! The calls to `object_store`.

use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectStore, PutMode, PutPayload, RetryConfig};

use super::StoreAddress;

/// The callers try again themselves, and should hear of an outage soon.
const RETRIES_MAX: usize = 2;
const RETRY_TIME_MAX: Duration = Duration::from_secs(10);
const MESSAGE_BYTES_MAX: usize = 500;
const SECRET_BYTES_MIN: usize = 4;
/// A put that has written nothing for this long has died.
const UNFINISHED_AGE: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(super) struct Backend {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    /// If the store is a directory.
    root: Option<PathBuf>,
}

/// `object_store` writes to `NAME#N`, and then renames that.
fn is_unfinished(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let number = name.to_str().and_then(|it| it.split_once('#'));
    let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    number.is_some_and(|it| it.1.parse::<u32>().is_ok()) && age() > Some(UNFINISHED_AGE)
}

fn secrets() -> impl Iterator<Item = String> {
    let is_secret = |name: &str| {
        ["AWS_", "AZURE_", "GOOGLE_"]
            .iter()
            .any(|it| name.starts_with(it))
            && ["KEY", "SECRET", "TOKEN"]
                .iter()
                .any(|it| name.contains(it))
    };
    std::env::vars_os().filter_map(move |(name, value)| {
        value
            .into_string()
            .ok()
            .filter(|it| it.len() >= SECRET_BYTES_MIN && is_secret(&name.to_string_lossy()))
    })
}

/// A server's reply may repeat the signed request, and a URL's query may be a token. So of the
/// reply only its code stays.
fn without_secrets(message: &str, secrets: impl Iterator<Item = String>) -> String {
    let (head, reply) = message.split_once('<').unwrap_or((message, ""));
    let code = reply
        .split_once("Code>")
        .and_then(|(_, rest)| rest.split('<').next());
    let words = head
        .split_whitespace()
        .map(|it| it.split('?').next().unwrap_or(it));
    let text = secrets.fold(Vec::from_iter(words.chain(code)).join(" "), |text, it| {
        text.replace(&it, "[hidden]")
    });
    text[..text.floor_char_boundary(MESSAGE_BYTES_MAX)].to_owned()
}

fn to_io(error: Error) -> io::Error {
    let mut message = error.to_string();
    // An HTTP error names its cause only at the end of its chain.
    let root = std::iter::successors(std::error::Error::source(&error), |it| it.source()).last();
    if let Some(cause) = root
        .map(ToString::to_string)
        .filter(|it| !message.contains(it))
    {
        message = format!("{message}: {cause}");
    }
    let is_missing = matches!(error, Error::NotFound { .. })
        && !message.contains("NoSuchBucket")
        && !message.contains("ContainerNotFound");
    let kind = if is_missing {
        ErrorKind::NotFound
    } else {
        ErrorKind::Other
    };
    io::Error::new(kind, without_secrets(&message, secrets()))
}

impl Backend {
    /// Makes no request. Credentials and the region come from each cloud's usual variables.
    pub(super) fn open(StoreAddress { url, endpoint }: &StoreAddress) -> io::Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let retry = RetryConfig {
            max_retries: RETRIES_MAX,
            retry_timeout: RETRY_TIME_MAX,
            ..RetryConfig::default()
        };
        let is_plain = endpoint
            .as_ref()
            .is_some_and(|it| it.starts_with("http://"));
        let store: Arc<dyn ObjectStore> = match scheme {
            "file" => Arc::new(LocalFileSystem::new().with_fsync(true)),
            "s3" => {
                let mut builder = AmazonS3Builder::from_env()
                    .with_bucket_name(bucket)
                    .with_retry(retry);
                if let Some(endpoint) = endpoint {
                    builder = builder
                        .with_config(object_store::aws::AmazonS3ConfigKey::S3Endpoint, endpoint)
                        .with_allow_http(is_plain);
                }
                Arc::new(builder.build().map_err(to_io)?)
            }
            "gs" => {
                let mut builder = GoogleCloudStorageBuilder::from_env()
                    .with_bucket_name(bucket)
                    .with_retry(retry);
                if let Some(endpoint) = endpoint {
                    builder = builder.with_base_url(endpoint);
                }
                Arc::new(builder.build().map_err(to_io)?)
            }
            "az" => {
                let mut builder = MicrosoftAzureBuilder::from_env()
                    .with_container_name(bucket)
                    .with_retry(retry);
                if let Some(endpoint) = endpoint {
                    builder = builder
                        .with_endpoint(endpoint.clone())
                        .with_allow_http(is_plain);
                }
                Arc::new(builder.build().map_err(to_io)?)
            }
            _ => return Err(io::Error::other("its URL has an unknown scheme")),
        };
        let prefix = Path::parse(prefix).map_err(|error| to_io(error.into()))?;
        let root = (scheme == "file").then(|| PathBuf::from("/").join(prefix.as_ref()));
        Ok(Self {
            store,
            prefix,
            root,
        })
    }

    fn path(&self, key: &str) -> Path {
        self.prefix
            .parts()
            .chain(key.split('/').map(Into::into))
            .collect()
    }

    pub(super) async fn get(self, key: String, range: Option<Range<u64>>) -> io::Result<Bytes> {
        let options = GetOptions {
            range: range.map(Into::into),
            ..GetOptions::default()
        };
        let found = self.store.get_opts(&self.path(&key), options).await;
        found.map_err(to_io)?.bytes().await.map_err(to_io)
    }

    pub(super) async fn put(self, key: String, parts: Vec<Bytes>, mode: PutMode) -> io::Result<()> {
        match self
            .store
            .put_opts(&self.path(&key), PutPayload::from_iter(parts), mode.into())
            .await
        {
            Ok(_) | Err(Error::AlreadyExists { .. }) => Ok(()),
            Err(error) => Err(to_io(error)),
        }
    }

    pub(super) async fn list(self, directory: &str) -> io::Result<Vec<String>> {
        let key = |it: object_store::ObjectMeta| {
            let parts = it.location.prefix_match(&self.prefix).into_iter().flatten();
            Vec::from_iter(parts.map(|it| it.as_ref().to_owned())).join("/")
        };
        let listed = self.store.list(Some(&self.path(directory)));
        listed.map_ok(key).try_collect().await.map_err(to_io)
    }

    pub(super) async fn delete(self, keys: Vec<String>) -> io::Result<()> {
        let paths = Vec::from_iter(keys.iter().map(|it| Ok(self.path(it))));
        let mut outcomes = self.store.delete_stream(stream::iter(paths).boxed());
        while let Some(outcome) = outcomes.next().await {
            if let Err(error) = outcome.map_err(to_io)
                && error.kind() != ErrorKind::NotFound
            {
                return Err(error);
            }
        }
        Ok(())
    }

    pub(super) async fn delete_unfinished(self, path: &'static str) -> io::Result<()> {
        let Some(root) = self.root else {
            return Ok(());
        };
        let delete = move || {
            let (directory, prefix) = match root.join(path) {
                it if it.is_dir() => (it, String::new()),
                _ => (root, format!("{path}#")),
            };
            let entries = fs::read_dir(directory)?.flatten();
            entries
                .filter(|it| {
                    it.file_name()
                        .as_encoded_bytes()
                        .starts_with(prefix.as_bytes())
                })
                .filter(is_unfinished)
                .try_for_each(|it| fs::remove_file(it.path()))
        };
        match tokio::task::spawn_blocking(delete).await? {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use futures_util::FutureExt;

    use super::*;
    use crate::io::{BlockingStore, ObjectStore as _};

    #[test]
    fn a_directory_loses_only_the_files_of_puts_that_died() {
        let root = tempfile::tempdir().unwrap();
        let store = BlockingStore(StoreAddress {
            url: format!("file://{}", root.path().display()),
            endpoint: None,
        });
        let collect = || {
            for path in ["objects", "owner"] {
                store
                    .delete_unfinished(path)
                    .now_or_never()
                    .unwrap()
                    .unwrap();
            }
        };
        collect();
        let (objects, now) = (root.path().join("objects"), SystemTime::now());
        let old = now - 2 * UNFINISHED_AGE;
        let files = [
            ("whole", old),
            ("died#1", old),
            ("running#1", now),
            ("other#a", old),
            ("../owner#1", old),
            ("../notes#1", old),
        ];
        fs::create_dir(&objects).unwrap();
        for (name, modified) in files {
            let file = fs::File::create(objects.join(name)).unwrap();
            file.set_modified(modified).unwrap();
        }
        collect();
        let left = files.map(|it| objects.join(it.0).exists());
        assert_eq!(left, [true, false, true, true, false, true]);
    }

    #[test]
    fn a_message_keeps_its_cause_and_loses_every_secret() {
        let message = "GET http://a/b?sig=token as AKIA1 failed: <?xml?><Error><Code>SignatureDoesNotMatch</Code><CanonicalRequest>token";
        let shown = without_secrets(message, ["AKIA1".to_owned()].into_iter());
        assert_eq!(
            shown,
            "GET http://a/b as [hidden] failed: SignatureDoesNotMatch"
        );
    }
}
