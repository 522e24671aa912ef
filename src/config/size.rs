//! Byte counts with units.

use super::format::{Format, Integer};
use super::{Kind, Quantity};

pub(super) const KIB: i64 = 1 << 10;
pub(super) const MIB: i64 = 1 << 20;
pub(super) const GIB: i64 = 1 << 30;

/// With a unit such as `K`, a fraction of a byte is dropped.
pub fn parse_size(text: &str) -> Option<u64> {
    // In some locales, "1.024" means 1024.
    let bytes = Quantity::parse_bytes(text).filter(|it| !it.splits_smallest_unit())?;
    bytes.floor().try_into().ok()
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

    fn specific_error(&self, text: &str) -> Option<&'static str> {
        (text.contains(',')).then_some("write a size without commas, as in 1024, 64KiB or 1.5GB")
    }
}
