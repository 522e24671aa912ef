//! A request as a route sees it: the names in its path, its query and its body.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::{HeaderMap, StatusCode};
use serde::Deserialize;

use super::reply::{Outcome, Reply};
use crate::admin::Partition;
use crate::gateway::Gateway;
use crate::io::{Permit, now, timeout};
use crate::shard::Shard;

pub(super) const BODY_BYTES_MAX: usize = 4 << 20;
/// A smaller body never waits for memory, so stalled large ones cannot hold it up.
const UNCOUNTED_BYTES_MAX: usize = 16 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Call<'a> {
    pub(super) gateway: &'a Gateway,
    /// The request passed the origin check, and authentication if that is required. A probe may not
    /// have.
    pub(super) is_authenticated: bool,
    /// The path parameters, in order.
    pub(super) names: Vec<String>,
    pub(super) query: BTreeMap<String, String>,
    pub(super) body: Vec<u8>,
    pub(super) headers: &'a HeaderMap,
}

/// An empty value counts as none.
pub(super) fn parse_query(query: &str, known: &[&str]) -> Outcome<BTreeMap<String, String>> {
    let mut found = BTreeMap::new();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        if !known.contains(&&*name) {
            let known = if known.is_empty() {
                "none".to_owned()
            } else {
                known.join(", ")
            };
            return Err(Reply::invalid(format!(
                "unknown parameter {name:?}; this path takes {known}"
            )));
        }
        if !value.is_empty() && found.insert(name.to_string(), value.into_owned()).is_some() {
            return Err(Reply::invalid(format!(
                "the parameter {name} is given twice"
            )));
        }
    }
    Ok(found)
}

/// The permit covers a large body.
pub(super) async fn read_body(
    shard: &Shard,
    mut body: Incoming,
) -> Outcome<(Vec<u8>, Option<Permit>)> {
    let too_large = || {
        Reply::error(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the request body exceeds the limit of {BODY_BYTES_MAX} bytes"),
        )
    };
    let bytes_max = body
        .size_hint()
        .upper()
        .map_or(BODY_BYTES_MAX, |it| it as usize);
    if bytes_max > BODY_BYTES_MAX {
        return Err(too_large());
    }
    let (budget, stall_timeout) = (&shard.memory.gateway, shard.settings().connection_stall_max);
    let (mut bytes, mut memory, mut deadline) = (Vec::new(), None, now() + stall_timeout);
    let too_slow = || {
        Reply::error(
            StatusCode::REQUEST_TIMEOUT,
            "the body did not arrive in time",
        )
    };
    while let Some(frame) = timeout(deadline.saturating_duration_since(now()), body.frame())
        .await
        .ok_or_else(too_slow)?
    {
        let frame =
            frame.map_err(|error| Reply::invalid(format!("the body cannot be read: {error}")))?;
        // Copied, since each frame pins a whole buffer of hyper's.
        bytes.extend_from_slice(frame.data_ref().map_or(&[], |it| it));
        if bytes.len() > BODY_BYTES_MAX {
            return Err(too_large());
        }
        if bytes.len() > UNCOUNTED_BYTES_MAX && memory.is_none() {
            memory = Some(
                timeout(stall_timeout, budget.take(bytes_max))
                    .await
                    .ok_or_else(busy)?,
            );
            deadline = now() + stall_timeout;
        }
    }
    memory.iter_mut().for_each(|it| it.resize(bytes.len()));
    Ok((bytes, memory))
}

fn busy() -> Reply {
    Reply::error(
        StatusCode::SERVICE_UNAVAILABLE,
        "other requests use the memory for HTTP; try again",
    )
}

impl Call<'_> {
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub(super) fn number(&self, name: &str, range: RangeInclusive<i64>) -> Outcome<Option<i64>> {
        let parse = |text: &str| {
            let (least, most) = (range.start(), range.end());
            (text.trim().parse().ok().filter(|it| range.contains(it))).ok_or_else(|| {
                Reply::invalid(format!(
                    "{name} must be a whole number from {least} to {most}"
                ))
            })
        };
        self.text(name).map(parse).transpose()
    }

    pub(super) fn flag(&self, name: &str) -> Outcome<Option<bool>> {
        let parse = |text: &str| {
            text.parse()
                .map_err(|_| Reply::invalid(format!("{name} must be true or false")))
        };
        self.text(name).map(parse).transpose()
    }

    pub(super) fn reads_committed(&self) -> Outcome<bool> {
        match self.text("isolation") {
            None | Some("read_committed") => Ok(true),
            Some("read_uncommitted") => Ok(false),
            Some(_) => Err(Reply::invalid(
                "isolation must be read_committed or read_uncommitted",
            )),
        }
    }

    /// An empty body counts as an empty object.
    pub(super) fn json<'de, T: Deserialize<'de>>(&'de self) -> Outcome<T> {
        let text = match self
            .body
            .strip_prefix(BOM)
            .unwrap_or(&self.body)
            .trim_ascii()
        {
            b"" => b"{}",
            text => text,
        };
        if !text.starts_with(b"{") {
            return Err(Reply::invalid("the body must be a JSON object"));
        }
        serde_json::from_slice(text)
            .map_err(|error| Reply::invalid(format!("bad JSON in the body: {error}")))
    }

    /// A partition of the topic in the path. `index` is optional if the topic has only one.
    pub(super) async fn partition(&self, index: Option<i32>) -> Outcome<Partition> {
        let topic = self.gateway.topic(&self.names[0], false).await?;
        let (name, last) = (&topic.name, topic.partitions.len() - 1);
        match index.or((last == 0).then_some(0)) {
            Some(index) if topic.has_partition(index) => Ok(Partition::new(name, index)),
            Some(index) => Err(Reply::error(
                StatusCode::NOT_FOUND,
                format!("there is no partition {index}: topic {name} has 0 to {last}"),
            )),
            None => Err(Reply::invalid(format!(
                "topic {name} has several partitions, so give partition, from 0 to {last}"
            ))),
        }
    }
}
