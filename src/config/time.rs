//! Lengths of time: a plain number in the key's own unit, or a number with a unit.

use std::time::Duration;

use super::Kind;
use super::format::{Format, Integer};
use super::size::scale_decimal;

const MILLISECOND_US: u64 = 1_000;
const SECOND_US: u64 = 1_000 * MILLISECOND_US;
const MINUTE_US: u64 = 60 * SECOND_US;
const HOUR_US: u64 = 60 * MINUTE_US;
const DAY_US: u64 = 24 * HOUR_US;

/// Reads `250ms`, `90 s`, `1.5h` or `7d`, in any letter case, as microseconds.
pub(crate) fn parse_time_us(text: &str) -> Option<u128> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit_us = match &*text[number.len()..].to_ascii_lowercase() {
        "us" | "µs" => 1,
        "ms" => MILLISECOND_US,
        "s" | "sec" | "second" | "seconds" => SECOND_US,
        "m" | "min" | "minute" | "minutes" => MINUTE_US,
        "h" | "hour" | "hours" => HOUR_US,
        "d" | "day" | "days" => DAY_US,
        "w" | "week" | "weeks" => 7 * DAY_US,
        _ => return None,
    };
    scale_decimal(number.trim_end(), unit_us.into())
}

/// A whole number of units between two bounds. `UNIT_US` is the unit that ends the key.
pub(super) struct Time<const UNIT_US: u64>(pub i64, pub i64);

pub(super) const fn micros(min: i64, max: i64) -> Time<1> {
    Time(min, max)
}

pub(super) const fn millis(min: i64, max: i64) -> Time<MILLISECOND_US> {
    Time(min, max)
}

pub(super) const fn seconds(min: i64, max: i64) -> Time<SECOND_US> {
    Time(min, max)
}

pub(super) const fn minutes(min: i64, max: i64) -> Time<MINUTE_US> {
    Time(min, max)
}

/// What a time is kept as: a `Duration`, or a count of the key's unit.
pub(super) trait Kept: Sized {
    fn from_count(count: i64, unit_us: u64) -> Option<Self>;
    fn count(&self, unit_us: u64) -> u128;
}

impl Kept for Duration {
    fn from_count(count: i64, unit_us: u64) -> Option<Self> {
        let us = u64::try_from(count).ok()?.checked_mul(unit_us)?;
        Some(Self::from_micros(us))
    }

    fn count(&self, unit_us: u64) -> u128 {
        self.as_micros() / u128::from(unit_us)
    }
}

macro_rules! kept_as_counts {
    ($($type:ty),*) => {$(
        impl Kept for $type {
            fn from_count(count: i64, _: u64) -> Option<Self> {
                count.try_into().ok()
            }

            fn count(&self, _: u64) -> u128 {
                *self as u128
            }
        }
    )*};
}

kept_as_counts!(i32, i64, u64);

impl<T: Kept, const UNIT_US: u64> Format<T> for Time<UNIT_US> {
    fn kind(&self) -> Kind {
        Integer(self.0, self.1).narrowest_kind()
    }

    fn accepts(&self) -> String {
        let bounds = Integer(self.0, self.1).bounds(|bound| bound.to_string());
        format!("a time {bounds}")
    }

    fn read(&self, text: &str) -> Option<T> {
        let with_unit = || (parse_time_us(text)? / u128::from(UNIT_US)).try_into().ok();
        let count = text.trim().parse().ok().or_else(with_unit)?;
        T::from_count(Integer(self.0, self.1).narrow(count)?, UNIT_US)
    }

    fn show(&self, value: &T) -> Option<String> {
        Some(value.count(UNIT_US).to_string())
    }

    fn objection(&self, text: &str) -> Option<&'static str> {
        match parse_time_us(text) {
            Some(us) if us % u128::from(UNIT_US) != 0 => {
                Some("it is not a whole number of the unit that ends the key")
            }
            None if text.trim().parse::<i128>().is_err() => Some(
                "write a whole number in the unit that ends the key, or a time such as 500ms, \
                 30s, 1.5h or 7d",
            ),
            _ => None,
        }
    }
}
