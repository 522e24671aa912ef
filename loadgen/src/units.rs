//! Reading and showing numbers. ringmill's [`Quantity`] parses sizes and durations.

use std::time::Duration;

use ringmill::config::Quantity;

const SIZE_MAX: usize = 64 << 20;
const DURATION_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

/// The size of something that is held in memory.
pub fn size(text: &str) -> Result<usize, String> {
    match volume(text)? as usize {
        bytes @ ..=SIZE_MAX => Ok(bytes),
        _ => Err(format!("the limit is {} MiB", SIZE_MAX >> 20)),
    }
}

pub fn volume(text: &str) -> Result<u64, String> {
    let expected = "expected a size such as 100, 1KiB or 1MB";
    let bytes = Quantity::parse_bytes(text).ok_or(expected)?;
    Ok(bytes.to_f64().round() as u64)
}

/// Replaces control characters, so that text from a file or a broker is safe on a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let expected = "expected a duration such as 500us, 5ms, 10s, 2m or 1h";
    // Zero needs no unit.
    if text.trim().parse() == Ok(0.0_f64) {
        return Ok(Duration::ZERO);
    }
    let seconds = Quantity::parse_micros(text).ok_or(expected)?.to_f64() / 1e6;
    if seconds > DURATION_MAX.as_secs_f64() {
        return Err(format!("the limit is {}h", DURATION_MAX.as_secs() / 3600));
    }
    Ok(Duration::from_secs_f64(seconds))
}

/// Formats with at least three digits, and commas between thousands.
pub fn number(value: f64) -> String {
    match value.abs() {
        _ if value.fract() == 0.0 && value.abs() < 100.0 => format!("{value:.0}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let mut text = format!("{value:.0}");
            let sign = usize::from(value < 0.0);
            for at in (sign + 1..text.len().saturating_sub(2)).rev().step_by(3) {
                text.insert(at, ',');
            }
            text
        }
    }
}

pub fn micros(value: f64) -> String {
    match value {
        ..1e3 => number(value.round()) + " µs",
        ..1e6 => number(value / 1e3) + " ms",
        _ => number(value / 1e6) + " s",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_easy_to_read() {
        let shown = [0.0, 0.456, 12.34, 999.6, 1234567.0].map(number);
        assert_eq!(shown, ["0", "0.46", "12.3", "1,000", "1,234,567"]);
    }

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("100", 100),
            ("100B", 100),
            (" 1.5 kib", 1536),
            ("1MB", 1_000_000),
            ("0.7K", 717),
            ("1.5", 2),
        ] {
            assert_eq!(size(text), Ok(bytes));
        }
        for text in ["", "KiB", "-1", "1e3", "1.2.3", "65MiB", "1 parsec"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        for (text, micros) in [
            ("0", 0),
            ("250us", 250),
            ("1.5 MS", 1500),
            ("2m", 120_000_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_micros(micros)));
        }
        for text in [
            "",
            "5",
            "s",
            "-1s",
            "169h",
            &format!("{}s", "9".repeat(400)),
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
