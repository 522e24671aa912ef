//! Lengths of time: a plain number in the key's own unit, or a number with a unit.

use std::time::Duration;

use super::Kind;
use super::format::{Format, Integer};
use super::quantity::{MILLISECOND_US, MINUTE_US, Quantity, SECOND_US};

/// A fraction of a microsecond is dropped.
pub(crate) fn parse_time_us(text: &str) -> Option<u128> {
    Quantity::parse_micros(text).map(Quantity::floor)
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

/// The type that a time is stored in: a `Duration`, or a count of the key's unit.
pub(super) trait TimeValue: Sized {
    fn from_count(count: i64, unit_us: u64) -> Option<Self>;
    fn count(&self, unit_us: u64) -> u128;
}

impl TimeValue for Duration {
    fn from_count(count: i64, unit_us: u64) -> Option<Self> {
        let us = u64::try_from(count).ok()?.checked_mul(unit_us)?;
        Some(Self::from_micros(us))
    }

    fn count(&self, unit_us: u64) -> u128 {
        self.as_micros() / u128::from(unit_us)
    }
}

macro_rules! time_as_count {
    ($($type:ty),*) => {$(
        impl TimeValue for $type {
            fn from_count(count: i64, _: u64) -> Option<Self> {
                count.try_into().ok()
            }

            fn count(&self, _: u64) -> u128 {
                *self as u128
            }
        }
    )*};
}

time_as_count!(i32, i64, u64);

impl<T: TimeValue, const UNIT_US: u64> Format<T> for Time<UNIT_US> {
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

    fn specific_error(&self, text: &str) -> Option<&'static str> {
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
