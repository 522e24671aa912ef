//! Requests to a broker's HTTP port.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use serde_json::Value;

use super::{Broker, TIMEOUT};

pub fn open(address: SocketAddr, sent: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(sent).unwrap();
    stream
}

pub fn rest_of(mut stream: TcpStream) -> String {
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

/// The status and the body.
pub fn reply_on(stream: TcpStream) -> (u16, String) {
    let reply = rest_of(stream);
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (
        head.split(' ').nth(1).unwrap().parse().unwrap(),
        body.into(),
    )
}

impl Broker {
    /// `line` has the method and the path. It is HTTP/1.0, so the reply ends with the connection.
    pub fn http_send(&self, line: &str, headers: &str, body: &str) -> TcpStream {
        let length = body.len();
        let request = format!("{line} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        open(self.http, request.as_bytes())
    }

    pub fn http_get(&self, path: &str) -> (u16, String) {
        reply_on(self.http_send(&format!("GET {path}"), "", ""))
    }

    /// The body, or the status and the detail of an error.
    pub fn http_json(&self, line: &str, body: impl ToString) -> Result<Value, (u16, String)> {
        let (status, body) = reply_on(self.http_send(line, "", &body.to_string()));
        let body: Value = serde_json::from_str(&body).unwrap();
        match status {
            200 => Ok(body),
            _ => Err((status, body["detail"].as_str().unwrap().to_owned())),
        }
    }

    /// What the text protocol answers to all of `lines`.
    pub fn text(&self, lines: impl AsRef<[u8]>) -> String {
        let stream = open(self.kafka, lines.as_ref());
        stream.shutdown(Shutdown::Write).unwrap();
        rest_of(stream)
    }

    /// A metric's value on each shard.
    pub fn metric(&self, name: &str) -> Vec<usize> {
        let (_, page) = self.http_get("/metrics");
        let on_shard = |shard| {
            let series = format!("{name}{{shard=\"{shard}\"}} ");
            let value = page.lines().find_map(|line| line.strip_prefix(&series))?;
            Some(value.parse::<f64>().unwrap() as usize)
        };
        let values: Vec<_> = (0..).map_while(on_shard).collect();
        assert!(!values.is_empty(), "no series of {name} in:\n{page}");
        values
    }

    pub fn metric_total(&self, name: &str) -> usize {
        self.metric(name).iter().sum()
    }
}
