//! Sizes and durations as people type them, in any letter case.

use std::time::Duration;

const SIZE_MAX: usize = 64 << 20;
const DURATION_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

/// Splits `1.5 KiB` into its number and its lower-case unit.
fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let digits = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    Some((
        text[..digits].parse().ok()?,
        text[digits..].trim().to_ascii_lowercase(),
    ))
}

/// Of something that is held in memory.
pub fn size(text: &str) -> Result<usize, String> {
    match volume(text)? as usize {
        bytes @ ..=SIZE_MAX => Ok(bytes),
        _ => Err(format!("the limit is {} MiB", SIZE_MAX >> 20)),
    }
}

pub fn volume(text: &str) -> Result<u64, String> {
    let expected = "expected a size such as 100, 1KiB or 1MB";
    let (number, unit) = split(text).ok_or(expected)?;
    let bytes = number
        * match unit.as_str() {
            "" | "b" => 1.0,
            "k" | "kib" => 1024.0,
            "m" | "mib" => 1024.0 * 1024.0,
            "g" | "gib" => 1024.0 * 1024.0 * 1024.0,
            "kb" => 1e3,
            "mb" => 1e6,
            "gb" => 1e9,
            _ => return Err(expected.into()),
        };
    Ok(bytes.round() as u64)
}

/// Text from a file or a broker, without what would steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let expected = "expected a duration such as 500us, 5ms, 10s, 2m or 1h";
    let (number, unit) = split(text).ok_or(expected)?;
    let seconds = number
        * match unit.as_str() {
            "" if number == 0.0 => 0.0,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            _ => return Err(expected.into()),
        };
    if seconds > DURATION_MAX.as_secs_f64() {
        return Err(format!("the limit is {}h", DURATION_MAX.as_secs() / 3600));
    }
    Ok(Duration::from_secs_f64(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("100", 100),
            ("100B", 100),
            (" 1.5 kib", 1536),
            ("1MB", 1_000_000),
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
