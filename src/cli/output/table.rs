//! Results that are declared once, and printed as aligned text or as JSON.
//!
//! A column's name is its JSON key. Its heading is the name in capitals, without a `_bytes` or
//! `_ms` suffix, since the cells show the unit.

use serde_json::{Map, Value};
use unicode_width::UnicodeWidthStr;

use super::{Format, printable, size, time};
use crate::cli::failure::Outcome;
use crate::wire::{BrokerId, Offset};

const GAP: &str = "  ";
const NOTHING: &str = "-";

/// Makes cells of values.
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::cli::output::Cell::from($value)),*] };
}
pub(in crate::cli) use row;

pub(in crate::cli) struct Cell {
    text: String,
    json: Value,
    is_number: bool,
}

impl Cell {
    pub(in crate::cli) fn new(text: &str, json: impl Into<Value>) -> Self {
        let json = json.into();
        Self {
            text: printable(if text.is_empty() { NOTHING } else { text }.as_bytes()),
            is_number: json.is_number(),
            json,
        }
    }

    pub(in crate::cli) fn bytes(bytes: i64) -> Self {
        Self::new(&size(bytes.max(0) as u64), bytes)
    }

    pub(in crate::cli) fn span(ms: i64) -> Self {
        Self::new(
            &super::span(std::time::Duration::from_millis(ms.max(0) as u64)),
            ms,
        )
    }

    pub(in crate::cli) fn millis(ms: i64) -> Self {
        let duration = std::time::Duration::from_millis(ms.max(0) as u64);
        Self::new(&format!("{duration:?}"), ms)
    }

    /// Nothing, for the protocol's -1.
    pub(in crate::cli) fn time(ms: i64) -> Self {
        let cell = Self {
            is_number: false,
            ..Self::new(&time(ms), ms)
        };
        (ms >= 0).then_some(cell).into()
    }

    /// Nothing, for the protocol's -1.
    pub(in crate::cli) fn known(number: impl Into<i64>) -> Self {
        Some(number.into()).filter(|it| *it >= 0).into()
    }
}

macro_rules! plain_cells {
    ($($type:ty),*) => {$(
        impl From<$type> for Cell {
            fn from(value: $type) -> Self {
                Self::new(&value.to_string(), value)
            }
        }
    )*};
}

plain_cells!(&str, String, i16, i32, i64, u64, usize, BrokerId, Offset);

impl From<bool> for Cell {
    fn from(flag: bool) -> Self {
        Self::new(if flag { "yes" } else { "no" }, flag)
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| Self::new(NOTHING, Value::Null), T::into)
    }
}

impl<T: ToString + Into<Value>> From<Vec<T>> for Cell {
    fn from(items: Vec<T>) -> Self {
        Self::new(
            &Vec::from_iter(items.iter().map(T::to_string)).join(","),
            items,
        )
    }
}

fn heading(name: &str) -> String {
    let name = name.trim_end_matches("_bytes").trim_end_matches("_ms");
    name.replace('_', "-").to_uppercase()
}

/// Numbers go to the right of their column.
fn aligned(rows: &[Vec<String>], is_right: &[bool]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max();
    let widths = Vec::from_iter((0..is_right.len()).filter_map(width));
    let mut text = String::new();
    for row in rows {
        let cells = (row.iter().zip(&widths).zip(is_right)).map(|((cell, width), is_right)| {
            let padding = " ".repeat(width - cell.width());
            match is_right {
                true => padding + cell,
                false => cell.clone() + &padding,
            }
        });
        text += Vec::from_iter(cells).join(GAP).trim_end();
        text += "\n";
    }
    text
}

pub(in crate::cli) struct Table {
    columns: Vec<&'static str>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    /// `columns` holds the names, separated by spaces.
    pub(in crate::cli) fn new(
        columns: &'static str,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Self {
        let (columns, rows) = (Vec::from_iter(columns.split(' ')), Vec::from_iter(rows));
        debug_assert!(rows.iter().all(|row| row.len() == columns.len()));
        Self { columns, rows }
    }

    fn text(&self) -> String {
        let has_number = |column: usize| self.rows.iter().any(|row| row[column].is_number);
        let mut rows = vec![Vec::from_iter(self.columns.iter().map(|it| heading(it)))];
        let texts = |row: &Vec<Cell>| Vec::from_iter(row.iter().map(|it| it.text.clone()));
        rows.extend(self.rows.iter().map(texts));
        aligned(
            &rows,
            &Vec::from_iter((0..self.columns.len()).map(has_number)),
        )
    }

    fn json(self) -> Value {
        let object = |row: Vec<Cell>| {
            let values = row.into_iter().map(|cell| cell.json);
            Value::from_iter(self.columns.iter().copied().zip(values))
        };
        self.rows.into_iter().map(object).collect()
    }

    /// In JSON, an array of objects.
    pub(in crate::cli) fn print(self, format: Format) -> Outcome {
        format.print(self.text(), self.json())
    }
}

/// Facts, then tables and lists. In JSON, one object.
#[derive(Default)]
pub(in crate::cli) struct Report {
    facts: Vec<Vec<String>>,
    sections: Vec<String>,
    json: Map<String, Value>,
}

impl Report {
    pub(in crate::cli) fn fact(mut self, name: &str, value: impl Into<Cell>) -> Self {
        let cell = value.into();
        self.facts.push(vec![heading(name), cell.text]);
        self.json.insert(name.to_owned(), cell.json);
        self
    }

    /// An empty table is omitted from the text output.
    pub(in crate::cli) fn table(mut self, name: &str, table: Table) -> Self {
        (self.sections).extend((!table.rows.is_empty()).then(|| table.text()));
        self.json.insert(name.to_owned(), table.json());
        self
    }

    /// The text output has one line for each item, prefixed with `label`.
    pub(in crate::cli) fn list(mut self, name: &str, label: &str, items: Vec<String>) -> Self {
        let line = |item: &String| format!("{label}: {}\n", printable(item.as_bytes()));
        (self.sections).extend((!items.is_empty()).then(|| items.iter().map(line).collect()));
        self.json.insert(name.to_owned(), items.into());
        self
    }

    pub(in crate::cli) fn print(mut self, format: Format) -> Outcome {
        if !self.facts.is_empty() {
            self.sections.insert(0, aligned(&self.facts, &[false; 2]));
        }
        format.print(self.sections.join("\n"), self.json.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_what_the_terminal_shows() {
        let table = Table::new(
            "name size_bytes in_sync",
            [
                row!["日本語", Cell::bytes(1536), vec![1, 2]],
                row!["a\x1b", None::<i64>, Vec::<i32>::new()],
            ],
        );
        let expected = "\
NAME        SIZE  IN-SYNC
日本語   1.5 KiB  1,2
a\\u{1b}        -  -
";
        assert_eq!(table.text(), expected);
        let second = serde_json::json!({"name": "a\x1b", "size_bytes": null, "in_sync": []});
        assert_eq!(table.json()[1], second);
    }
}
