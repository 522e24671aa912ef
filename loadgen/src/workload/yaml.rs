//! The top-level keys of a YAML file, with their lines.

use std::path::Path;

use ringmill::config::file::{self, Entry};
use yaml_rust2::parser::{Event, Parser};

use super::file::invalid;
use crate::error::Result;

/// Stands for a list or a mapping. No flag takes one, but an unknown key may have one.
const NESTED: &str = "[...]";

pub(super) fn entries(path: &Path) -> Result<Vec<Entry>> {
    let text = file::read_text(path, file::FILE_BYTES_MAX)?;
    let mut parser = Parser::new_from_str(&text);
    let (mut entries, mut key, mut depth) = (Vec::new(), None, 0);
    loop {
        let (event, mark) = (parser.next_token()).map_err(|error| {
            invalid(
                path,
                error.marker().line(),
                format!("invalid YAML: {}", error.info()),
            )
        })?;
        let scalar = match event {
            Event::StreamEnd => return Ok(entries),
            Event::MappingStart(..) if depth == 0 => {
                depth = 1;
                continue;
            }
            Event::MappingStart(..) | Event::SequenceStart(..) if depth > 0 => {
                depth += 1;
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => {
                depth -= 1;
                NESTED.to_owned()
            }
            Event::Scalar(value, ..) if depth > 0 => value,
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => continue,
            _ => return Err(invalid(path, mark.line(), "expected a plain `key: value`")),
        };
        match key.take_if(|_| depth == 1) {
            Some((line, key)) => entries.push(Entry {
                line,
                key,
                value: scalar,
            }),
            None if depth == 1 => key = Some((mark.line(), scalar)),
            None => {}
        }
    }
}
