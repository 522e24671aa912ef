//! Values in the encoding of [`self::encoding`], each declared once for both directions.
//!
//! Fields follow each other in the order declared. An option is a `u8` of 0 or 1 and then its
//! value, and an enum is its `u8` kind and then its fields.
//!
//! A struct grows by *tagged fields*, as in Kafka (KIP-482): a list of `u16` tag and sized value
//! after the fixed fields. A field that has its default is left out, and an unknown one is skipped.
//!
//! | Declared with | The list is there | For |
//! |---|---|---|
//! | `trailer` | If any bytes are left | What ends a message. Every release can read it |
//! | `tags` | If [`TAGGED`] precedes the struct | The rest. The cluster's metadata version must allow each tag |

pub(crate) mod encoding;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use self::encoding::Malformed;
use crate::wire::{BrokerId, ErrorCode, LeaderEpoch, Offset, ProducerId, Uuid};

pub(crate) trait Codec: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn get(input: &mut &[u8]) -> Result<Self, Malformed>;

    fn encoded(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }
}

/// No struct with `tags` can begin with this byte: each begins with a topic's id, whose first bit
/// is 0, with a node's, or with a count.
pub(crate) const TAGGED: u8 = 0xfe;

#[derive(Default)]
pub(crate) struct Tags(BTreeMap<u16, Vec<u8>>);

impl Tags {
    pub(crate) fn set<T: Codec + Default + PartialEq>(&mut self, tag: u16, value: &T) {
        if *value != T::default() {
            self.0.insert(tag, value.encoded());
        }
    }

    pub(crate) fn value<T: Codec + Default>(&self, tag: u16) -> Result<T, Malformed> {
        (self.0.get(&tag)).map_or(Ok(T::default()), |bytes| T::get(&mut &bytes[..]))
    }

    /// `fields` writes the fixed ones. `mark` goes before them, if there are tagged ones.
    pub(crate) fn put(&self, out: &mut Vec<u8>, mark: &[u8], fields: impl FnOnce(&mut Vec<u8>)) {
        if self.0.is_empty() {
            return fields(out);
        }
        out.put_slice(mark);
        fields(out);
        self.0.put(out);
    }

    pub(crate) fn get_if(is_there: bool, input: &mut &[u8]) -> Result<Self, Malformed> {
        let list = is_there.then(|| Codec::get(input)).transpose()?;
        Ok(Self(list.unwrap_or_default()))
    }
}

/// Implements [`Codec`] for `struct Name { a, b }` and `enum Name { 1 => A, 2 => B(x), 3 => C { y } }`.
/// A struct may go on with `tags { 1 => c }` or `trailer { 1 => c }`. A field `a as MinusOne` is
/// encoded by [`MinusOne`].
macro_rules! codec {
    () => {};
    (@put $value:expr, $out:ident) => { $crate::codec::Codec::put($value, $out) };
    (@put $value:expr, $out:ident, $Trait:ident) => { $crate::codec::$Trait::put($value, $out) };
    (@get $input:ident) => { $crate::codec::Codec::get($input)? };
    (@get $input:ident, $Trait:ident) => { $crate::codec::$Trait::get($input)? };
    (struct $Name:ty { $($field:ident $(as $Trait:ident)?),* $(,)? } tags $tags:tt $($rest:tt)*) => {
        $crate::codec::codec!(@tagged $Name, [$crate::codec::TAGGED], { $($field $(as $Trait)?),* } $tags);
        $crate::codec::codec!($($rest)*);
    };
    (struct $Name:ty { $($field:ident),* $(,)? } trailer $tags:tt $($rest:tt)*) => {
        $crate::codec::codec!(@tagged $Name, [], { $($field),* } $tags);
        $crate::codec::codec!($($rest)*);
    };
    (@tagged $Name:ty, $mark:expr, { $($field:ident $(as $Trait:ident)?),* } { $($tag:literal => $tagged:ident),* $(,)? }) => {
        impl $crate::codec::Codec for $Name {
            fn put(&self, out: &mut Vec<u8>) {
                let mut tags = $crate::codec::Tags::default();
                $(tags.set($tag, &self.$tagged);)*
                tags.put(out, &$mark, |out| {
                    $($crate::codec::codec!(@put &self.$field, out $(, $Trait)?);)*
                });
            }

            fn get(input: &mut &[u8]) -> std::result::Result<Self, $crate::codec::encoding::Malformed> {
                let mark: &[u8] = &$mark;
                let is_marked = input.strip_prefix(mark).inspect(|rest| *input = rest).is_some();
                $(let $field = $crate::codec::codec!(@get input $(, $Trait)?);)*
                let has_tagged_fields = if mark.is_empty() { !input.is_empty() } else { is_marked };
                let tags = $crate::codec::Tags::get_if(has_tagged_fields, input)?;
                Ok(Self { $($field,)* $($tagged: tags.value($tag)?),* })
            }
        }
    };
    (struct $Name:ty { $($field:tt $(as $Trait:ident)?),* $(,)? } $($rest:tt)*) => {
        impl $crate::codec::Codec for $Name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::codec::codec!(@put &self.$field, out $(, $Trait)?);)*
            }

            fn get(input: &mut &[u8]) -> std::result::Result<Self, $crate::codec::encoding::Malformed> {
                Ok(Self { $($field: $crate::codec::codec!(@get input $(, $Trait)?)),* })
            }
        }
        $crate::codec::codec!($($rest)*);
    };
    (enum $Name:ty {
        $($kind:literal => $Variant:ident $(($($item:ident),*))? $({ $($field:ident),* })?),* $(,)?
    } $($rest:tt)*) => {
        impl $crate::codec::Codec for $Name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$Variant $(($($item),*))? $({ $($field),* })? => {
                        out.push($kind);
                        $($($crate::codec::Codec::put($item, out);)*)?
                        $($($crate::codec::Codec::put($field, out);)*)?
                    }
                )*}
            }

            fn get(input: &mut &[u8]) -> std::result::Result<Self, $crate::codec::encoding::Malformed> {
                match <u8 as $crate::codec::Codec>::get(input)? {
                    $($kind => {
                        $($(let $item = $crate::codec::Codec::get(input)?;)*)?
                        $($(let $field = $crate::codec::Codec::get(input)?;)*)?
                        Ok(Self::$Variant $(($($item),*))? $({ $($field),* })?)
                    })*
                    _ => Err($crate::codec::encoding::Malformed("an item is of an unknown kind")),
                }
            }
        }
        $crate::codec::codec!($($rest)*);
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
    struct ErrorCode { 0 }
}

/// Encodes an optional number as Kafka does: the number alone, or -1 for none.
pub(crate) trait MinusOne: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn get(input: &mut &[u8]) -> Result<Self, Malformed>;
}

macro_rules! typed_numbers {
    ($($Number:ident),*) => {$(
        codec! { struct $Number { 0 } }

        impl MinusOne for Option<$Number> {
            fn put(&self, out: &mut Vec<u8>) {
                Codec::put(&$Number::to_wire(*self), out);
            }

            fn get(input: &mut &[u8]) -> Result<Self, Malformed> {
                Codec::get(input).map($Number::from_wire)
            }
        }
    )*};
}

typed_numbers!(Offset, LeaderEpoch, BrokerId, ProducerId);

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

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Debug, Default, PartialEq)]
    struct Item<const RELEASE: u8> {
        node: i32,
        list: Vec<i32>,
        flag: bool,
    }

    #[derive(Debug, PartialEq)]
    struct Message {
        node: i32,
        flag: bool,
    }

    codec! {
        struct Item<2> { node } tags { 1 => list, 2 => flag }
        struct Item<3> { node } tags { 7 => list, 2 => flag }
        struct Message { node } trailer { 1 => flag }
    }

    #[test]
    fn tagged_fields_cost_nothing_until_set_and_unknown_ones_are_skipped() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let items = Vec::from_iter((0..3).map(|_| Item::<3> {
                node: [-1, 0, i32::MAX][rng.usize(..3)],
                list: vec![-1; rng.usize(..3)],
                flag: rng.bool(),
            }));
            let bytes = items.encoded();
            assert_eq!(Codec::get(&mut &bytes[..]), Ok(items.clone()));
            let older = Vec::<Item<2>>::get(&mut &bytes[..]).unwrap();
            for (old, new) in older.iter().zip(&items) {
                assert_eq!(
                    (old.node, old.flag, old.list.len()),
                    (new.node, new.flag, 0)
                );
                assert_eq!(old.encoded() == old.node.encoded(), !old.flag);
            }
        }
    }

    #[test]
    fn a_trailer_follows_the_fields_that_every_release_reads() {
        for flag in [false, true] {
            let message = Message { node: 5, flag };
            let bytes = message.encoded();
            assert_eq!((i32::get(&mut &bytes[..]), bytes.len() > 4), (Ok(5), flag));
            assert_eq!(Message::get(&mut &bytes[..]), Ok(message));
        }
    }
}
