//! Reads a config file into keys and values, both still text, each with its line.
//!
//! A file is TOML unless its name ends in `.properties`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::ConfigError;
use super::error::quoted;
use super::text::{NotText, decode, line_at};

pub const FILE_BYTES_MAX: u64 = 1 << 20;

#[derive(Clone)]
pub struct Entry {
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// A line number and what is wrong there.
type LineError = (usize, String);

pub fn place(path: &Path, line: usize) -> String {
    format!("{}:{line}", path.to_string_lossy().escape_debug())
}

/// The entries in the order of their lines.
pub fn read(path: &Path) -> Result<Vec<Entry>, ConfigError> {
    parse(path, &read_text(path, FILE_BYTES_MAX)?)
}

/// Whatever the file's name.
pub fn read_properties(path: &Path) -> Result<Vec<Entry>, ConfigError> {
    parse_properties(&read_text(path, FILE_BYTES_MAX)?).map_err(located(path))
}

pub fn read_text(path: &Path, bytes_max: u64) -> Result<String, ConfigError> {
    let unreadable = |why| ConfigError(format!("cannot read the file {path:?}: {why}"));
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(bytes_max + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(error.to_string()))?;
    if bytes.len() as u64 > bytes_max {
        return Err(unreadable(format!("it is over {bytes_max} bytes")));
    }
    decode(&bytes).map_err(|NotText { line }| {
        located(path)((line, "this is not text; save the file as UTF-8".to_owned()))
    })
}

fn located(path: &Path) -> impl Fn(LineError) -> ConfigError {
    |(line, why)| ConfigError(why).at(place(path, line))
}

pub fn parse(path: &Path, text: &str) -> Result<Vec<Entry>, ConfigError> {
    let parse = match path.extension() {
        Some(extension) if extension.eq_ignore_ascii_case("properties") => parse_properties,
        _ => parse_toml,
    };
    parse(text).map_err(located(path))
}

fn parse_toml(text: &str) -> Result<Vec<Entry>, LineError> {
    let table = DeTable::parse(text).map_err(|error| {
        let position = error.span().map_or(0, |span| span.start);
        let line = line_at(text, position);
        let content = text.lines().nth(line - 1).unwrap_or_default().trim();
        let why = format!(
            "invalid TOML in {}: {}. Write key = 1 or key = \"text\", or end the file's name \
             in .properties for Kafka's format",
            quoted(content),
            error.message().escape_debug(),
        );
        (line, why)
    })?;
    let line_ends: Vec<_> = text.match_indices('\n').map(|(end, _)| end).collect();
    let mut entries = Vec::new();
    // The parser limits how deep tables nest.
    let mut tables = vec![(String::new(), table.get_ref())];
    while let Some((prefix, table)) = tables.pop() {
        for (name, value) in table {
            let line = 1 + line_ends.partition_point(|end| *end < name.span().start);
            let key = format!("{prefix}{}", name.get_ref());
            if key.len() > KEY_BYTES_MAX {
                return Err((line, format!("the key {} is too long", quoted(&key))));
            }
            if let DeValue::Table(inner) = value.get_ref() {
                tables.push((key + ".", inner));
            } else if let Some(value) = toml_text(value.get_ref()) {
                entries.push(Entry { line, key, value });
            } else {
                let why = "takes text, a number, true, false or a flat list";
                return Err((line, format!("{} {why}", quoted(&key))));
            }
        }
    }
    entries.sort_by_key(|entry| entry.line);
    Ok(entries)
}

/// Keeps a long table name from being copied into each of many keys.
const KEY_BYTES_MAX: usize = 255;

/// The value as it would be written after `--set KEY=`.
fn toml_text(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(
            i64::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string()),
        ),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Datetime(time) => Some(time.to_string()),
        DeValue::Array(items) => {
            let items = items.iter().map(|item| toml_text(item.get_ref()));
            Some(items.collect::<Option<Vec<_>>>()?.join(","))
        }
        DeValue::Table(_) => None,
    }
}

/// Java's format, with `=` or `:` after each key.
fn parse_properties(text: &str) -> Result<Vec<Entry>, LineError> {
    let (mut entries, mut lines) = (Vec::new(), (1..).zip(text.lines().map(str::trim)));
    while let Some((line, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let (mut content, mut last) = (first.to_owned(), first);
        while (last.len() - last.trim_end_matches('\\').len()) % 2 == 1 {
            last = lines.next().map_or("", |(_, next)| next);
            content.pop();
            content.push_str(last);
        }
        let (key, value) = (content.split_once(['=', ':']))
            .map(|(key, value)| (key.trim().to_owned(), value.trim()))
            .ok_or_else(|| (line, format!("expected key=value in {}", quoted(&content))))?;
        // Not the value, which may be a password.
        let fault = |why| (line, format!("{why} in the value of {}", quoted(&key)));
        // Java would keep these as part of the value, which nobody means.
        if value.starts_with(['"', '\'']) || value.contains(" #") {
            return Err(fault("there can be no quotes and no comment"));
        }
        let value = unescape(value).ok_or_else(|| fault("\\u needs four hex digits"))?;
        entries.push(Entry { line, key, value });
    }
    Ok(entries)
}

fn unescape(text: &str) -> Option<String> {
    let (mut units, mut chars) = (Vec::new(), text.chars());
    while let Some(next) = chars.next() {
        let plain = match (next == '\\').then(|| chars.next()).flatten() {
            Some('u') => {
                let digits = String::from_iter(chars.by_ref().take(4));
                units.push(
                    u16::from_str_radix(&digits, 16)
                        .ok()
                        .filter(|_| digits.len() == 4)?,
                );
                continue;
            }
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            escaped => escaped.unwrap_or(next),
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}
