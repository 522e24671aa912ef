//! Values in the encoding of [`super::encoding`], each declared once for both directions.
//!
//! Fields follow each other in the order declared. An option is a `u8` of 0 or 1 and then its
//! value, and an enum is its `u8` kind and then its fields.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::LogId;
use super::encoding::{self, Malformed};
use crate::wire::{ErrorCode, Uuid};

pub(crate) trait Codec: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn get(input: &mut &[u8]) -> Result<Self, Malformed>;

    fn encoded(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }
}

/// Implements [`Codec`] for `struct Name { a, b }` and `enum Name { 1 => A, 2 => B(x), 3 => C { y } }`.
macro_rules! codec {
    () => {};
    (struct $Name:ty { $($field:tt),* $(,)? } $($rest:tt)*) => {
        impl $crate::log::codec::Codec for $Name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::log::codec::Codec::put(&self.$field, out);)*
            }

            fn get(input: &mut &[u8]) -> std::result::Result<Self, $crate::log::encoding::Malformed> {
                Ok(Self { $($field: $crate::log::codec::Codec::get(input)?),* })
            }
        }
        $crate::log::codec::codec!($($rest)*);
    };
    (enum $Name:ty {
        $($kind:literal => $Variant:ident $(($($item:ident),*))? $({ $($field:ident),* })?),* $(,)?
    } $($rest:tt)*) => {
        impl $crate::log::codec::Codec for $Name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$Variant $(($($item),*))? $({ $($field),* })? => {
                        out.push($kind);
                        $($($crate::log::codec::Codec::put($item, out);)*)?
                        $($($crate::log::codec::Codec::put($field, out);)*)?
                    }
                )*}
            }

            fn get(input: &mut &[u8]) -> std::result::Result<Self, $crate::log::encoding::Malformed> {
                match <u8 as $crate::log::codec::Codec>::get(input)? {
                    $($kind => {
                        $($(let $item = $crate::log::codec::Codec::get(input)?;)*)?
                        $($(let $field = $crate::log::codec::Codec::get(input)?;)*)?
                        Ok(Self::$Variant $(($($item),*))? $({ $($field),* })?)
                    })*
                    _ => Err($crate::log::encoding::Malformed("an item is of an unknown kind")),
                }
            }
        }
        $crate::log::codec::codec!($($rest)*);
    };
}
pub(crate) use codec;

macro_rules! numbers {
    ($($Number:ty: $get:ident),*) => {$(
        impl Codec for $Number {
            fn put(&self, out: &mut Vec<u8>) {
                out.put_slice(&self.to_be_bytes());
            }

            fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
                Ok(input.$get()?)
            }
        }
    )*};
}

numbers!(u8: try_get_u8, u16: try_get_u16, u32: try_get_u32, u64: try_get_u64);
numbers!(i16: try_get_i16, i32: try_get_i32, i64: try_get_i64);

codec! {
    struct LogId { topic, partition }
    struct ErrorCode { 0 }
}

impl Codec for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(input.try_get_u8()? != 0)
    }
}

impl Codec for String {
    fn put(&self, out: &mut Vec<u8>) {
        encoding::put_text(out, self);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        encoding::get_text(input)
    }
}

impl Codec for Uuid {
    fn put(&self, out: &mut Vec<u8>) {
        out.put_slice(&self.0);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        encoding::get_uuid(input)
    }
}

impl<T: Codec> Codec for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        bool::get(input)?.then(|| T::get(input)).transpose()
    }
}

impl<T: Codec, E: Codec> Codec for Result<T, E> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_ok().put(out);
        match self {
            Ok(value) => value.put(out),
            Err(error) => error.put(out),
        }
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        match bool::get(input)? {
            true => T::get(input).map(Ok),
            false => E::get(input).map(Err),
        }
    }
}

impl Codec for () {
    fn put(&self, _: &mut Vec<u8>) {}

    fn get(_: &mut &[u8]) -> Result<Self, Malformed> {
        Ok(())
    }
}

impl<A: Codec, B: Codec> Codec for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        Ok((A::get(input)?, B::get(input)?))
    }
}

impl<T: Codec> Codec for Arc<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        T::get(input).map(Self::new)
    }
}

macro_rules! lists {
    ($($List:ident $(: $Bound:ident)?),*) => {$(
        impl<T: Codec $(+ $Bound)?> Codec for $List<T> {
            fn put(&self, out: &mut Vec<u8>) {
                encoding::put_list(out, self.iter(), |out, item| item.put(out));
            }

            fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
                encoding::get_list(input, T::get)
            }
        }
    )*};
}

lists!(Vec, VecDeque, BTreeSet: Ord);

impl<A: smallvec::Array<Item: Codec>> Codec for smallvec::SmallVec<A> {
    fn put(&self, out: &mut Vec<u8>) {
        encoding::put_list(out, self.iter(), |out, item| item.put(out));
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        encoding::get_list(input, A::Item::get)
    }
}

impl<K: Codec + Ord, V: Codec> Codec for BTreeMap<K, V> {
    fn put(&self, out: &mut Vec<u8>) {
        encoding::put_list(out, self.iter(), |out, (key, value)| {
            key.put(out);
            value.put(out);
        });
    }

    fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
        encoding::get_list(input, <(K, V)>::get)
    }
}
