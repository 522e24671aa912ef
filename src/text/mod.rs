//! The text protocol, for `nc` and `telnet`. It shares the Kafka port: read as a length prefix, a
//! line's first bytes exceed any valid request size.

mod command;
mod escape;

use std::fmt::Write;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use self::command::Command;
use self::escape::Field;
use crate::admin::Partition;
use crate::auth::Principal;
use crate::gateway::{self, Gateway, NewRecord, Read};
use crate::io::{Permit, Sender, Socket, now, race, timeout, yield_now};
use crate::shard::ConnectionSlot;

const LINE_BYTES_MAX: usize = 1 << 20;
const READ_BYTES: usize = 4 << 10;
const DISABLED: &[u8] =
    b"ERROR the text protocol is off, since this broker has its clients log in\n";
const RECORDS_PER_FETCH: usize = 1000;

pub(crate) fn serve<'a>(
    slot: &'a ConnectionSlot,
    socket: &'a Socket,
    principal: Rc<Principal>,
    unread: Bytes,
) -> LocalBoxFuture<'a, io::Result<()>> {
    Box::pin(async move {
        if slot.shard.settings().needs_login {
            socket.write_all(DISABLED).await?;
            socket.close_gently().await;
            return Ok(());
        }
        let session = Session {
            gateway: Gateway::new(slot.shard.clone(), principal),
            memory: slot.shard.memory.gateway.take(0).await,
            unread: unread.into(),
            slot,
            socket,
        };
        session.run().await
    })
}

/// Checks that no field can break its line or split in two.
pub(crate) fn fuzz(line: &[u8]) {
    let _ = Command::parse(line);
    assert!(!Field(Some(line)).to_string().contains(['\n', '\r', ',']));
}

struct Session<'a> {
    gateway: Gateway,
    slot: &'a ConnectionSlot,
    socket: &'a Socket,
    unread: Vec<u8>,
    /// Covers a long line, and then its reply.
    memory: Permit,
}

impl Session<'_> {
    async fn run(mut self) -> io::Result<()> {
        let shard = &self.slot.shard;
        let mut sender = Sender::new(
            self.socket,
            &shard.splicer,
            shard.settings().connection_stall_max,
        );
        while let Some(line) = self.next_line().await? {
            let (reply, is_last) = match Command::parse(&line) {
                Ok(Command::Http) => (self.http_port_hint(), true),
                // Close the connection, so that the rest of the line is not read as commands.
                _ if line.len() > LINE_BYTES_MAX => (
                    format!("ERROR a line has at most {LINE_BYTES_MAX} bytes\n"),
                    true,
                ),
                Ok(Command::Quit) => break,
                Ok(command) => (
                    self.execute(command).await.unwrap_or_else(error_line),
                    false,
                ),
                Err(error) => (error_line(error), false),
            };
            self.memory.resize(reply.len());
            sender.send_bytes(reply.as_bytes()).await?;
            self.memory.resize(0);
            if is_last {
                self.socket.close_gently().await;
                break;
            }
            yield_now().await;
        }
        Ok(())
    }

    /// `None` at the end of the connection. A line over the limit is cut just after it.
    async fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (shard, mut searched) = (&self.slot.shard, 0);
        // A long line holds memory that others need, so the whole of it has one time limit.
        let mut deadline = None;
        loop {
            if let Some(at) = self.unread[searched..]
                .iter()
                .position(|byte| *byte == b'\n')
            {
                let rest = self.unread.split_off(searched + at + 1);
                return Ok(Some(std::mem::replace(&mut self.unread, rest)));
            }
            searched = self.unread.len();
            let limit = if searched > READ_BYTES {
                let stall_max = shard.settings().connection_stall_max;
                *deadline.get_or_insert_with(|| now() + stall_max) - now()
            } else {
                shard.settings().connection_idle_max
            };
            let stop = async {
                self.slot.stopping().await;
                None
            };
            let ready = async {
                if searched > READ_BYTES && self.memory.amount() == 0 {
                    self.memory = shard.memory.gateway.take(LINE_BYTES_MAX).await;
                }
                self.socket.readable().await;
            };
            if race(stop, timeout(limit, ready)).await.is_none() {
                return Ok(None);
            }
            self.unread.reserve(READ_BYTES);
            if self.socket.try_read(&mut self.unread, READ_BYTES)? == Some(0)
                || self.unread.len() > LINE_BYTES_MAX + READ_BYTES
            {
                return Ok(Some(std::mem::take(&mut self.unread)).filter(|it| !it.is_empty()));
            }
        }
    }

    async fn execute(&self, command: Command<'_>) -> gateway::Result<String> {
        let gateway = &self.gateway;
        Ok(match command {
            Command::Produce {
                topic,
                partition,
                key,
                value,
            } => {
                let record = NewRecord {
                    partition: Some(partition),
                    key: key.map(<[u8]>::to_vec),
                    value: Some(value.to_vec()),
                    ..NewRecord::default()
                };
                format!(
                    "OK {}\n",
                    gateway.produce(topic, &[record], true).await?[0].offset
                )
            }
            Command::Fetch {
                topic,
                partition,
                offset,
            } => {
                gateway.topic(topic, false).await?;
                let read = Read {
                    offset,
                    records_max: RECORDS_PER_FETCH,
                    wait: Duration::ZERO,
                    read_committed: true,
                };
                let (mut count, mut lines) = (0, String::new());
                let partition = Partition::new(topic, partition);
                let consumed = gateway.consume(&partition, read, |it| {
                    count += 1;
                    let _ = writeln!(
                        lines,
                        "{},{},{},{}",
                        it.offset,
                        it.timestamp,
                        Field(it.key),
                        Field(it.value)
                    );
                });
                consumed.await?;
                format!("MESSAGES {count}\n{lines}")
            }
            Command::Metadata { topic } => {
                let count = gateway.topic(topic, false).await?.partitions.len();
                format!("METADATA {topic} PARTITIONS {count}\n")
            }
            Command::Blank | Command::Quit | Command::Http => String::new(),
        })
    }

    fn http_port_hint(&self) -> String {
        let detail = match self.slot.shard.node.http_address.get() {
            Some(address) => format!("this is the Kafka port; HTTP is on port {}", address.port()),
            None => "this is the Kafka port, and HTTP is turned off (--http)".to_owned(),
        };
        let body = format!("{}\n", serde_json::json!({ "detail": detail }));
        let head =
            "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close";
        format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    }
}

fn error_line(reason: impl std::fmt::Display) -> String {
    format!(
        "ERROR {}\n",
        reason.to_string().replace(char::is_control, " ")
    )
}
