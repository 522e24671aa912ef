//! Writes records to standard output.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::ControlFlow;

use super::Consume;
use crate::cli::output::{Stdout, json_line, printable, record_json, say, time};
use crate::client::Partition;
use crate::client::consumer::Sink;
use crate::wire::batch::Record;

const BUFFER_BYTES: usize = 256 << 10;

pub(super) struct Printer<'a> {
    flags: &'a Consume,
    out: BufWriter<Stdout>,
    pub(super) is_terminal: bool,
    pub(super) printed: u64,
    failure: Option<io::Error>,
}

impl<'a> Printer<'a> {
    pub(super) fn new(flags: &'a Consume) -> Self {
        Self {
            flags,
            out: BufWriter::with_capacity(BUFFER_BYTES, Stdout::new()),
            is_terminal: io::stdout().is_terminal(),
            printed: 0,
            failure: None,
        }
    }

    pub(super) fn has_enough(&self) -> bool {
        self.flags.count == Some(self.printed)
    }

    /// If it succeeds, every record taken so far has been written.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.failure.take().map_or_else(|| self.out.flush(), Err)
    }

    /// A file or a pipe gets the bytes as they are.
    fn write_bytes(&mut self, bytes: Option<&[u8]>) -> io::Result<()> {
        let bytes = bytes.unwrap_or_default();
        match self.is_terminal {
            true => self.out.write_all(printable(bytes).as_bytes()),
            false => self.out.write_all(bytes),
        }
    }

    fn write(&mut self, partition: &Partition, record: &Record<'_>) -> io::Result<()> {
        if self.flags.format.json {
            let mut json = record_json(record);
            json["topic"] = partition.topic.clone().into();
            json["partition"] = partition.index.into();
            return self.out.write_all(json_line(&json).as_bytes());
        }
        if self.flags.offsets {
            let (offset, time) = (record.offset, time(record.timestamp));
            if self.flags.topics.len() != 1 {
                write!(self.out, "{}\t", printable(partition.topic.as_bytes()))?;
            }
            write!(self.out, "{}\t{offset}\t{time}\t", partition.index)?;
        }
        if let Some(separator) = &self.flags.key_separator {
            self.write_bytes(record.key)?;
            self.out.write_all(separator.as_bytes())?;
        }
        self.write_bytes(record.value)?;
        self.out.write_all(b"\n")
    }
}

impl Sink for Printer<'_> {
    fn record(&mut self, partition: &Partition, record: &Record<'_>) -> ControlFlow<()> {
        if self.has_enough() || self.failure.is_some() {
            return ControlFlow::Break(());
        }
        self.failure = self.write(partition, record).err();
        self.printed += 1;
        ControlFlow::Continue(())
    }

    fn offset_reset(&mut self, partition: &Partition, from: i64, to: i64) {
        say(format_args!(
            "warning: {partition} has no offset {from}; reading from {to}"
        ));
    }
}
