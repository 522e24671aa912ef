//! `ringmill log dump`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::cli::failure::{Failure, Outcome, for_each};
use crate::cli::output::{
    Format, Stdout, json_line, printable, record_json, say, text_or_null, time,
};
use crate::log::STORED_DECOMPRESSED_BYTES_MAX;
use crate::log::offline::{DataDirScan, Visitor, read_segment, segments_in};
use crate::replica::read_snapshot;
use crate::wire::batch::{BatchError, BatchHeader, Marker, Record, Unpacked};
use crate::wire::{Offset, ProducerId};

const HEADING: &str = "      OFFSET  RECORDS    POSITION     BYTES  EPOCH  CODEC   TIME                      PRODUCER";

const AFTER_HELP: &str = "\
Batches that a crash left only in a journal are included. It also reads Apache Kafka's segments.
The status is 1 if it meets damage.

Examples:
  ringmill log dump ./data/orders-0
  ringmill log dump ./data/orders-0 --records --from 1500
  ringmill log dump ./data/orders-0/00000000000000000000.log --json";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Dump {
    /// A partition's directory, or a .log file
    path: PathBuf,
    /// Print each batch's records too
    #[arg(short, long)]
    records: bool,
    /// Leave out the batches before this offset
    #[arg(long, value_name = "OFFSET", default_value_t = 0)]
    from: i64,
}

/// Returns the corruption that it finds.
fn read(path: &Path, visit: &mut Visitor<'_>) -> Outcome<Vec<String>> {
    let details = path.metadata();
    let details =
        details.map_err(|error| Failure::Other(format!("cannot read {path:?}: {error}")))?;
    if details.is_file() {
        return Ok(Vec::from_iter(read_segment(path, visit)?));
    }
    if !details.is_dir() {
        return Err(Failure::Other(format!(
            "{path:?} is neither a file nor a directory"
        )));
    }
    let Some(mut scan) = DataDirScan::of_one(path)? else {
        let segments = segments_in(path)?;
        if segments.is_empty() {
            let why = format!(
                "{path:?} has no segments. Name a partition's directory, as in data/orders-0"
            );
            return Err(Failure::Other(why));
        }
        let damage = (segments.values()).filter_map(|file| read_segment(file, visit).transpose());
        return Ok(damage.collect::<io::Result<_>>()?);
    };
    for log in &scan.logs {
        let result = log.walk(read_snapshot, visit)?;
        scan.damage.extend(result.damage);
        scan.notes.extend(result.notes);
        let start = log.log_start_offset();
        if start > Offset::ZERO {
            (scan.notes).push(format!(
                "the log starts at offset {start}; records before it count as deleted"
            ));
        }
    }
    (scan.notes.iter()).for_each(|note| say(format_args!("note: {note}")));
    Ok(scan.damage)
}

fn marker(header: &BatchHeader, batch: &[u8]) -> Option<&'static str> {
    match Marker::read(header, batch) {
        Some(marker) if marker.commits => Some("commit"),
        Some(_) => Some("abort"),
        None => header.is_control().then_some("control"),
    }
}

fn codec(header: &BatchHeader) -> String {
    (header.compression()).map_or_else(|_| "unknown".to_owned(), |codec| codec.to_string())
}

fn batch_json(file: &Path, position: u64, header: &BatchHeader, marker: Option<&str>) -> Value {
    json!({
        "file": file.file_name().map(|name| name.to_string_lossy()),
        "position": position,
        "size_bytes": header.size,
        "base_offset": header.base_offset,
        "last_offset": header.last_offset(),
        "count": header.record_count,
        "leader_epoch": header.leader_epoch,
        "codec": codec(header),
        "max_ts_ms": header.max_timestamp,
        "producer_id": ProducerId::to_wire(header.producer_id),
        "producer_epoch": header.producer_epoch,
        "base_sequence": header.base_sequence,
        "transactional": header.is_transactional(),
        "marker": marker,
    })
}

/// The columns have fixed widths, since a log may be too long to measure first.
fn batch_line(position: u64, header: &BatchHeader, marker: Option<&str>) -> String {
    let (epoch, sequence) = (header.producer_epoch, header.base_sequence);
    let producer = match (header.producer_id, marker) {
        (None, _) => "-".to_owned(),
        (Some(id), Some(marker)) => format!("{id} epoch {epoch} {marker}"),
        (Some(id), None) if header.is_transactional() => {
            format!("{id} epoch {epoch} sequence {sequence} in a transaction")
        }
        (Some(id), None) => format!("{id} epoch {epoch} sequence {sequence}"),
    };
    format!(
        "{:>12}  {:>7}  {position:>10}  {:>8}  {:>5}  {:<6}  {:<24}  {producer}\n",
        header.base_offset,
        header.record_count,
        header.size,
        header.leader_epoch,
        codec(header),
        time(header.max_timestamp),
    )
}

fn record_line(record: &Record<'_>) -> String {
    let header = |(key, value)| format!(" {}={}", printable(key), text_or_null(value));
    let headers = String::from_iter(record.headers().map(header));
    format!(
        "{:>12}    {} key {} value {}{}{headers}\n",
        record.offset,
        time(record.timestamp),
        text_or_null(record.key),
        text_or_null(record.value),
        if headers.is_empty() { "" } else { " headers" },
    )
}

fn each_record<T>(batch: &[u8], show: fn(&Record<'_>) -> T) -> Result<Vec<T>, BatchError> {
    let unpacked = Unpacked::new(batch, STORED_DECOMPRESSED_BYTES_MAX)?;
    unpacked.records().map(|it| Ok(show(&it?))).collect()
}

impl Dump {
    pub(super) fn run(self, format: Format) -> Outcome {
        let (mut out, mut last_file) = (BufWriter::new(Stdout::new()), PathBuf::new());
        let damage = read(&self.path, &mut |file, position, header, batch| {
            if header.last_offset() < Offset(self.from) {
                return Ok(());
            }
            let malformed =
                |cause| io::Error::other(format!("{file:?} at byte {position}: {cause}"));
            let marker = marker(header, batch);
            if format.json {
                let mut json = batch_json(file, position, header, marker);
                if self.records {
                    json["records"] = each_record(batch, record_json).map_err(malformed)?.into();
                }
                return out.write_all(json_line(&json).as_bytes());
            }
            if last_file != file {
                last_file = file.to_owned();
                let name = printable(file.as_os_str().as_encoded_bytes());
                writeln!(out, "{name}\n{HEADING}")?;
            }
            out.write_all(batch_line(position, header, marker).as_bytes())?;
            if self.records && marker.is_none() {
                let lines = each_record(batch, record_line).map_err(malformed)?;
                out.write_all(lines.concat().as_bytes())?;
            }
            Ok(())
        });
        out.flush()?;
        for_each(&damage?, |it| Err(Failure::Other(it.clone())))
    }
}
