//! The HTTP and text protocols.

mod cluster;
mod monitoring;
mod records;
mod refusals;
mod text;

use serde_json::Value;

use crate::support::Broker;

impl Broker {
    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.http_json(&format!("GET {path}"), "").unwrap()
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.http_json(&format!("POST {path}"), body).unwrap()
    }
}

/// One field of each item in a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|it| it[field].clone())
        .collect()
}
