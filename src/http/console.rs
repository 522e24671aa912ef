//! The web console's files, which are part of the binary.

use hyper::StatusCode;

use super::reply::{Outcome, Reply};
use super::request::Call;

macro_rules! files {
    ($($name:literal),*) => {
        const FILES: &[(&str, &str)] = &[$(($name, include_str!(concat!("console/", $name)))),*];
    };
}

files!(
    "console.css",
    "main.js",
    "api.js",
    "dom.js",
    "format.js",
    "chart.js",
    "activity.js",
    "overview.js",
    "topics.js",
    "records.js",
    "groups.js"
);

pub(super) async fn page(_: &Call<'_>) -> Outcome {
    Ok(Reply::of(
        "text/html; charset=utf-8",
        include_str!("console/index.html"),
    ))
}

pub(super) async fn file(call: &Call<'_>) -> Outcome {
    match FILES.iter().find(|(name, _)| *name == call.names[0]) {
        Some((name, text)) if name.ends_with(".css") => {
            Ok(Reply::of("text/css; charset=utf-8", *text))
        }
        Some((_, text)) => Ok(Reply::of("text/javascript; charset=utf-8", *text)),
        None => Err(Reply::error(
            StatusCode::NOT_FOUND,
            "the console has no such file",
        )),
    }
}
