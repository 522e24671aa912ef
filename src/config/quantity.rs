//! The parser of sizes and times, for both `ringmill` and `loadgen`.
//!
//! Units match in any letter case. Each caller applies its own limits and rounding.

pub(super) const MILLISECOND_US: u64 = 1_000;
pub(super) const SECOND_US: u64 = 1_000 * MILLISECOND_US;
pub(super) const MINUTE_US: u64 = 60 * SECOND_US;
const HOUR_US: u64 = 60 * MINUTE_US;
const DAY_US: u64 = 24 * HOUR_US;

/// A number of bytes or microseconds. It is kept as a fraction, since `f64` would round large values.
#[derive(Clone, Copy, Debug)]
pub struct Quantity {
    numerator: u128,
    denominator: u128,
    unit: u64,
}

impl Quantity {
    /// Parses `512`, `64K`, `64 KiB` or `1.5GB` as bytes. `K` and `KiB` are 1024, as for the JVM
    /// and `dd`; `KB` is 1000.
    pub fn parse_bytes(text: &str) -> Option<Self> {
        Self::parse(text, unit_bytes)
    }

    /// Parses `250ms`, `90 s`, `1.5h` or `7d` as microseconds. The unit is required.
    pub fn parse_micros(text: &str) -> Option<Self> {
        Self::parse(text, unit_micros)
    }

    fn parse(text: &str, unit_of: fn(&str) -> Option<u64>) -> Option<Self> {
        let text = text.trim();
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = unit_of(&text[number.len()..].to_ascii_lowercase())?;
        let number = number.trim_end();
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits: u128 = [whole, fraction].concat().parse().ok()?;
        Some(Self {
            numerator: digits.checked_mul(unit.into())?,
            denominator: 10_u128.checked_pow(fraction.len().try_into().ok()?)?,
            unit,
        })
    }

    pub fn floor(self) -> u128 {
        self.numerator / self.denominator
    }

    pub fn to_f64(self) -> f64 {
        self.numerator as f64 / self.denominator as f64
    }

    /// Whether it was written with decimals in the smallest unit, as in `1.024` bytes.
    pub(super) fn splits_smallest_unit(self) -> bool {
        self.unit == 1 && self.denominator > 1
    }
}

fn unit_bytes(unit: &str) -> Option<u64> {
    if matches!(unit, "" | "b") {
        return Some(1);
    }
    let (prefix, rest) = unit.split_at_checked(1)?;
    let base: u64 = match rest {
        "" | "i" | "ib" => 1024,
        "b" => 1000,
        _ => return None,
    };
    Some(base.pow("kmgt".find(prefix)? as u32 + 1))
}

fn unit_micros(unit: &str) -> Option<u64> {
    Some(match unit {
        "us" | "µs" => 1,
        "ms" => MILLISECOND_US,
        "s" | "sec" | "second" | "seconds" => SECOND_US,
        "m" | "min" | "minute" | "minutes" => MINUTE_US,
        "h" | "hour" | "hours" => HOUR_US,
        "d" | "day" | "days" => DAY_US,
        "w" | "week" | "weeks" => 7 * DAY_US,
        _ => return None,
    })
}
