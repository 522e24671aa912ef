//! The values of flags, as people type them.

use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};

use crate::client::Position;
use crate::wire::batch::Compression;

/// The protocol's limit on a string.
const NAME_BYTES_MAX: usize = i16::MAX as usize;
const DAY_MS: u64 = 86_400_000;
const DURATION_DAYS_MAX: u64 = 36_500;

pub(super) const POSITIONS: &str = "\
A position is one of these, in each partition:
  earliest, latest
  1500                   that offset, or the nearest that the log has
  -10                    that many offsets before the end
  90s, 15m, 2h, 7d       that long ago
  2026-01-31T09:00:00Z   that time; UTC unless it has a zone, and the time of day is optional
  @1769850000000         that time, in milliseconds since 1970";

/// Parses a topic name, group id or transactional id. The broker has further rules.
pub(super) fn name(text: &str) -> Result<String, String> {
    match text.len() {
        1..=NAME_BYTES_MAX => Ok(text.to_owned()),
        _ => Err(format!("a name has 1 to {NAME_BYTES_MAX} bytes")),
    }
}

pub(super) fn assignment(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        _ if text.len() > NAME_BYTES_MAX => Err(format!("the limit is {NAME_BYTES_MAX} bytes")),
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => Err("expected KEY=VALUE".into()),
    }
}

/// A tab is hard to type in a shell, and a zero byte impossible.
pub(super) fn separator(text: &str) -> Result<String, String> {
    match text {
        "\\t" => Ok("\t".into()),
        "\\0" => Ok("\0".into()),
        _ if text.is_empty() || text.contains('\n') => Err("expected text within a line".into()),
        _ => Ok(text.into()),
    }
}

pub(super) fn codec(text: &str) -> Result<Compression, String> {
    let is_named = |codec: &Compression| codec.to_string().eq_ignore_ascii_case(text.trim());
    let found = Compression::ALL.into_iter().find(is_named);
    found.ok_or_else(|| "expected none, gzip, snappy, lz4 or zstd".into())
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let expected = "expected a duration such as 500ms, 30s, 15m, 2h or 7d";
    let us = crate::config::parse_time_us(text).ok_or(expected)?;
    match u64::try_from(us / 1000).unwrap_or(u64::MAX) {
        0 => Err("expected at least 1ms".into()),
        ms if ms > DURATION_DAYS_MAX * DAY_MS => Err(format!("the limit is {DURATION_DAYS_MAX}d")),
        ms => Ok(Duration::from_millis(ms)),
    }
}

pub(super) fn position(text: &str) -> Result<Position, String> {
    position_at(text, crate::io::now_ms()).ok_or_else(|| {
        "expected earliest, latest, an offset, -COUNT, an age such as 15m, a time such as \
         2026-01-31T09:00:00Z, or @MILLISECONDS"
            .into()
    })
}

pub(super) fn moment_ms(text: &str) -> Result<i64, String> {
    match position_at(text, crate::io::now_ms()) {
        Some(Position::Time(ms)) => Ok(ms),
        _ => Err(
            "expected a time such as 2026-01-31T09:00:00Z, an age such as 15m, or @MILLISECONDS"
                .into(),
        ),
    }
}

fn position_at(text: &str, now_ms: i64) -> Option<Position> {
    let text = text.trim().to_ascii_uppercase();
    let unsigned = text.strip_prefix('-').unwrap_or(&text);
    Some(match (&*text, unsigned.parse::<u64>()) {
        ("EARLIEST" | "START" | "BEGINNING", _) => Position::Earliest,
        ("LATEST" | "END", _) => Position::Latest,
        (_, Ok(offset)) if unsigned == text => Position::Offset(offset.try_into().ok()?),
        (_, Ok(count)) => Position::FromEnd(count.try_into().ok()?),
        _ => Position::Time(match (text.strip_prefix('@'), duration(unsigned)) {
            (Some(ms), _) => ms.parse().ok().filter(|ms| *ms >= 0)?,
            (_, Ok(age)) => now_ms - age.as_millis() as i64,
            _ => time_ms(&text.replacen(' ', "T", 1))?,
        }),
    })
}

fn time_ms(text: &str) -> Option<i64> {
    // Require a four-digit year, or 01-02-03 would parse as the year 1.
    text.find('-').filter(|digits| *digits == 4)?;
    let with_time = ["%FT%T%.f", "%FT%R"].into_iter().find_map(|format| {
        let zoned = DateTime::parse_from_str(text, &format!("{format}%#z"));
        (zoned.map(|time| time.naive_utc()))
            .or_else(|_| NaiveDateTime::parse_from_str(text, format))
            .ok()
    });
    let midnight = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN));
    Some(with_time.or_else(midnight)?.and_utc().timestamp_millis())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::output::time;

    const NOW_MS: i64 = 1_769_850_000_000;

    #[test]
    fn positions_in_every_spelling() {
        let hour_ago = Position::Time(NOW_MS - 3_600_000);
        for (text, expected) in [
            (" Earliest", Position::Earliest),
            ("latest", Position::Latest),
            ("0", Position::Offset(0)),
            ("-10", Position::FromEnd(10)),
            ("1h", hour_ago),
            ("-60 min", hour_ago),
            ("@1769846400000", hour_ago),
            ("2026-01-31T08:00:00Z", hour_ago),
            ("2026-01-31 08:00", hour_ago),
            ("2026-01-31t09:00+01:00", hour_ago),
            ("2026-01-31", Position::Time(NOW_MS - 9 * 3_600_000)),
        ] {
            assert_eq!(position_at(text, NOW_MS), Some(expected), "{text}");
        }
        let too_large = "9".repeat(19);
        for text in [
            "",
            "-",
            "1.5",
            "@-2",
            "01/02/2026",
            "01-02-03",
            "2026-02-30",
            &too_large,
        ] {
            assert_eq!(position_at(text, NOW_MS), None, "{text}");
        }
    }

    #[test]
    fn a_time_that_is_shown_can_be_typed_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for ms in (0..1000).map(|_| rng.i64(0..100 * NOW_MS)) {
            assert_eq!(position_at(&time(ms), NOW_MS), Some(Position::Time(ms)));
        }
    }

    #[test]
    fn whatever_is_accepted_is_in_range() {
        let pieces = [
            "-", "@", ".", ":", "T", " ", "e", "9", "99999", "2026", "0", "d", "ms", "é",
        ];
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let text = String::from_iter((0..rng.usize(..8)).filter_map(|_| rng.choice(pieces)));
            if let Some(Position::Offset(count) | Position::FromEnd(count)) = position_at(&text, 0)
            {
                assert!(count >= 0, "{text}");
            }
            let days = duration(&text).map(|it| it.as_millis() as u64 / DAY_MS);
            assert!(days.unwrap_or(0) <= DURATION_DAYS_MAX, "{text}");
            assert_ne!(duration(&text), Ok(Duration::ZERO), "{text}");
        }
    }
}
