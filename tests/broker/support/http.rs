//! Requests to a broker's HTTP port.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{Broker, PATIENCE};

impl Broker {
    /// The status and the body.
    pub fn http_get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.http).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // HTTP/1.0, so that the body is not chunked and ends with the connection.
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (
            head.split(' ').nth(1).unwrap().parse().unwrap(),
            body.into(),
        )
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
