//! Byte counts with units.

use super::Kind;
use super::format::{Format, Integer};

pub(super) const KIB: i64 = 1 << 10;
pub(super) const MIB: i64 = 1 << 20;
pub(super) const GIB: i64 = 1 << 30;

/// Reads `512`, `64K`, `64 KiB` or `1.5GB`, in any letter case. `K` and `KiB` are 1024, as for
/// the JVM and `dd`; `KB` is 1000. With a unit, a fraction of a byte is dropped.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = unit_bytes(&text[number.len()..].to_ascii_lowercase())?;
    let number = number.trim_end();
    // "1.024" may be a thousand and twenty-four.
    if unit == 1 && number.trim_end_matches('.').contains('.') {
        return None;
    }
    scale_decimal(number, unit)?.try_into().ok()
}

/// Multiplies a number such as `1.5` without rounding, except that a last fraction is dropped.
pub(super) fn scale_decimal(number: &str, factor: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    let is_plain = fraction.bytes().all(|byte| byte.is_ascii_digit());
    is_plain.then_some(digits.checked_mul(factor)? / scale)
}

fn unit_bytes(unit: &str) -> Option<u128> {
    if matches!(unit, "" | "b") {
        return Some(1);
    }
    let (prefix, rest) = unit.split_at_checked(1)?;
    let base: u128 = match rest {
        "" | "i" | "ib" => 1024,
        "b" => 1000,
        _ => return None,
    };
    Some(base.pow("kmgt".find(prefix)? as u32 + 1))
}

fn with_unit(bytes: i64) -> String {
    [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")]
        .into_iter()
        .find(|(unit, _)| bytes > 0 && bytes % unit == 0)
        .map_or_else(
            || bytes.to_string(),
            |(unit, name)| format!("{}{name}", bytes / unit),
        )
}

/// A size between two bounds, both included.
pub(super) struct Size(pub i64, pub i64);

impl<T: TryFrom<i64> + ToString> Format<T> for Size {
    fn kind(&self) -> Kind {
        Integer(self.0, self.1).narrowest_kind()
    }

    fn accepts(&self) -> String {
        format!("a size {}", Integer(self.0, self.1).bounds(with_unit))
    }

    fn read(&self, text: &str) -> Option<T> {
        Integer(self.0, self.1).narrow(parse_size(text)?.try_into().ok()?)
    }

    fn show(&self, value: &T) -> Option<String> {
        Some(value.to_string())
    }

    fn objection(&self, text: &str) -> Option<&'static str> {
        (text.contains(',')).then_some("write a size without commas, as in 1024, 64KiB or 1.5GB")
    }
}
