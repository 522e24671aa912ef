//! One line of the text protocol. No I/O.

use std::str::FromStr;

const BOM: &[u8] = "\u{feff}".as_bytes();
const HTTP_METHODS: [&str; 9] = [
    "GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH", "CONNECT", "PRI",
];

const PRODUCE: &str = "expected PRODUCE <topic> <partition> <key> <value...>";
const FETCH: &str = "expected FETCH <topic> <partition> <offset>";
const METADATA: &str = "expected METADATA <topic>";
const UNKNOWN: &str = "unknown command; there are PRODUCE, FETCH, METADATA and QUIT";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Command<'a> {
    Produce {
        topic: &'a str,
        partition: i32,
        key: Option<&'a [u8]>,
        value: &'a [u8],
    },
    Fetch {
        topic: &'a str,
        partition: i32,
        offset: i64,
    },
    Metadata {
        topic: &'a str,
    },
    Quit,
    Blank,
    /// The first line of an HTTP request, which a web page can make a browser send.
    Http,
}

struct Words<'a>(&'a [u8]);

impl<'a> Words<'a> {
    fn bytes(&mut self) -> Option<&'a [u8]> {
        self.0 = self.0.trim_ascii_start();
        let end = self.0.iter().position(u8::is_ascii_whitespace);
        (self.0.split_off(..end.unwrap_or(self.0.len()))).filter(|word| !word.is_empty())
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    fn number<T: FromStr + Default + Ord>(&mut self) -> Option<T> {
        self.text()?.parse().ok().filter(|it| *it >= T::default())
    }

    fn end<T>(&self, command: T) -> Option<T> {
        self.0.trim_ascii().is_empty().then_some(command)
    }

    fn produce(mut self) -> Option<Command<'a>> {
        let (topic, partition) = (self.text()?, self.number()?);
        let key = Some(self.bytes()?).filter(|key| *key != b"null");
        let value = Some(self.0.trim_ascii_start()).filter(|it| !it.is_empty())?;
        Some(Command::Produce {
            topic,
            partition,
            key,
            value,
        })
    }

    fn fetch(mut self) -> Option<Command<'a>> {
        let (topic, partition, offset) = (self.text()?, self.number()?, self.number()?);
        self.end(Command::Fetch {
            topic,
            partition,
            offset,
        })
    }

    fn metadata(mut self) -> Option<Command<'a>> {
        let topic = self.text()?;
        self.end(Command::Metadata { topic })
    }
}

impl<'a> Command<'a> {
    pub(super) fn parse(mut line: &'a [u8]) -> Result<Self, &'static str> {
        line = line.strip_prefix(BOM).unwrap_or(line);
        for end in [b"\n", b"\r"] {
            line = line.strip_suffix(end).unwrap_or(line);
        }
        let mut words = Words(line);
        let Some(verb) = words.bytes() else {
            return Ok(Self::Blank);
        };
        let is = |name: &str| verb.eq_ignore_ascii_case(name.as_bytes());
        let has_version = words.0.windows(6).any(|it| it == b" HTTP/");
        // A truncated request line has no version, so look for a path too.
        let has_path = words.0.starts_with(b" /") && HTTP_METHODS.into_iter().any(is);
        match () {
            () if is("PRODUCE") => words.produce().ok_or(PRODUCE),
            () if is("FETCH") => words.fetch().ok_or(FETCH),
            () if is("METADATA") => words.metadata().ok_or(METADATA),
            () if is("QUIT") => Ok(Self::Quit),
            () if has_version || has_path => Ok(Self::Http),
            () => Err(UNKNOWN),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_spaces_line_ends_and_a_bom_change_nothing() {
        let expected = Command::Produce {
            topic: "t",
            partition: 1,
            key: None,
            value: b"a  b ",
        };
        for line in [
            "PRODUCE t 1 null a  b ",
            "\u{feff} produce\tt  1 null  a  b \r\n",
        ] {
            assert_eq!(Command::parse(line.as_bytes()).as_ref(), Ok(&expected));
        }
        for (line, error) in [
            ("PRODUCE t 0 key", PRODUCE),
            ("PRODUCE t -1 key value", PRODUCE),
            ("FETCH t 0 1 2", FETCH),
            ("FETCH t 0 99999999999999999999", FETCH),
            ("METADATA", METADATA),
            ("get lost", UNKNOWN),
        ] {
            assert_eq!(Command::parse(line.as_bytes()), Err(error));
        }
        assert_eq!(
            Command::parse(b"POST /a-path-that-was-cut-sho"),
            Ok(Command::Http)
        );
    }

    #[test]
    fn a_value_is_taken_byte_for_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let noise = Vec::from_iter((0..rng.usize(..30)).map(|_| rng.u8(..)));
            let _ = Command::parse(&noise);
            let value = [b"<", &noise[..], b">"].concat();
            let line = [b"PRODUCE t 0 k ", &value[..], b"\r\n"].concat();
            assert!(
                matches!(Command::parse(&line), Ok(Command::Produce { value: it, .. }) if it == value)
            );
        }
    }
}
