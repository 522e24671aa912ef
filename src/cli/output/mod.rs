//! The commands' output. Nothing from a broker or a file reaches a terminal unescaped.

mod progress;
mod records;
mod table;

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use chrono::{DateTime, SecondsFormat};
pub(super) use progress::Progress;
pub(super) use records::{record_json, text_or_null};
use serde_json::Value;
pub(super) use table::{Cell, Report, Table, row};

use super::failure::Outcome;
pub(super) use crate::doctor::size;

#[derive(clap::Args, Clone, Copy)]
pub(super) struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

impl Format {
    /// Reports what was done, as text or as JSON.
    pub(super) fn confirm(self, message: impl Display, json: Value) -> Outcome {
        self.print(printable(message.to_string().as_bytes()) + "\n", json)
    }

    fn print(self, text: String, json: Value) -> Outcome {
        let text = if self.json { json_line(&json) } else { text };
        Ok(Stdout::new().write_all(text.as_bytes())?)
    }
}

/// Standard output, with errors that name it as their source.
pub(super) struct Stdout(io::Stdout);

impl Stdout {
    pub(super) fn new() -> Self {
        Self(io::stdout())
    }
}

fn unwritable(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write the output: {error}"))
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(unwritable)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(unwritable)
    }
}

/// One line on standard error. Unlike `eprintln!`, it survives a closed pipe.
pub(super) fn say(message: impl Display) {
    let line = printable(message.to_string().as_bytes()) + "\n";
    progress::erase();
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Control characters, bidirectional marks and line separators.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with control characters and invalid UTF-8 escaped.
pub(super) fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match needs_escape(c) {
                true => text.extend(c.escape_default()),
                false => text.push(c),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// JSON itself escapes only the controls below the space.
pub(super) fn json_line(value: &Value) -> String {
    let json = value.to_string();
    if json.bytes().all(|byte| byte < 0x7f) {
        return json + "\n";
    }
    let mut line = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        match needs_escape(c) {
            true => drop(write!(line, "\\u{:04x}", u32::from(c))),
            false => line.push(c),
        }
    }
    line + "\n"
}

/// Formats a Unix time in UTC.
pub(super) fn time(ms: i64) -> String {
    let time = DateTime::from_timestamp_millis(ms).filter(|_| ms >= 0);
    time.map_or_else(
        || ms.to_string(),
        |time| time.to_rfc3339_opts(SecondsFormat::Millis, true),
    )
}

/// As in `850ms`, `42s` and `3h5m`.
pub(super) fn span(duration: std::time::Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// As in `1 record` and `2 records`.
pub(super) fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_steers_a_terminal_gets_through() {
        let pieces: [&[u8]; 9] = [
            b"\x1b[2J",
            b"\xc2\x9b",
            b"\x9b",
            b"\xe2\x80\xae",
            b"\xe2\x80",
            b"\r\n",
            b"\x7f",
            b"\"\\",
            "é日".as_bytes(),
        ];
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let bytes =
                Vec::from_iter((0..rng.usize(..6)).filter_map(|_| rng.choice(pieces))).concat();
            assert!(!printable(&bytes).contains(needs_escape), "{bytes:?}");
            let value = Value::from(String::from_utf8_lossy(&bytes));
            let line = json_line(&value);
            assert!(
                !line.trim_end_matches('\n').contains(needs_escape),
                "{bytes:?}"
            );
            assert_eq!(line.parse::<Value>().unwrap(), value);
        }
        assert_eq!(printable(b"a\tb\x1b\xff \xc3\xa9"), r"a\tb\u{1b}\xff é");
    }
}
