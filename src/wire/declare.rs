//! The macros that turn one declaration into a struct, its encoder and its decoder.

/// Pairs a request with its response.
macro_rules! api {
    ($name:ident, key $key:literal, versions $versions:expr, flexible $flexible:expr;
     $request:ty => $response:ty) => {
        impl $crate::wire::Request for $request {
            const KEY: i16 = $key;
            const NAME: &'static str = stringify!($name);
            const VERSIONS: std::ops::RangeInclusive<i16> = $versions;
            const FIRST_FLEXIBLE: i16 = $flexible;
            type Response = $response;
        }
    };
}

/// Expands to the expression after the semicolon if there is one, else to the fallback.
macro_rules! given_or {
    ($fallback:expr;) => {
        $fallback
    };
    ($fallback:expr; $given:expr) => {
        $given
    };
}

macro_rules! raise_if_throttle_time {
    (throttle_time_ms, $message:ident, $ms:ident) => {
        $message.throttle_time_ms = $message.throttle_time_ms.max($ms)
    };
    ($other:ident, $message:ident, $ms:ident) => {
        _ = $ms
    };
}

/// Declares messages. Fields come in wire order, tagged ones by rising tag:
///
/// ```text
/// name: Type [versions, null versions, tag number] = default,
/// ```
///
/// All but the versions are optional. A field is left out of versions that
/// lack it, and reads there as its default.
macro_rules! messages {
    ($(
        $(#[$doc:meta])*
        struct $name:ident {$(
            $(#[$field_doc:meta])*
            $field:ident: $type:ty [$versions:pat $(, null $null:pat)? $(, tag $tag:literal)?]
            $(= $default:expr)?,
        )*}
    )*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: given_or!(Default::default(); $($default)?),)* }
            }
        }

        impl $crate::wire::Message for $name {
            fn encode(&self, writer: &mut $crate::wire::writer::Writer<'_>) {
                use $crate::wire::field::Field;
                let version = writer.version();
                $(if matches!(version, $versions) && given_or!(None::<u32>; $(Some($tag))?).is_none() {
                    let nullable = given_or!(false; $(matches!(version, $null))?);
                    Field::write(&self.$field, writer, nullable);
                })*
                if !writer.is_flexible() {
                    return;
                }
                let tags = writer.begin_tags();
                $(if let Some(tag) = given_or!(None; $(Some($tag))?) {
                    let default: $type = given_or!(Default::default(); $($default)?);
                    if matches!(version, $versions) && self.$field != default {
                        let nullable = given_or!(false; $(matches!(version, $null))?);
                        writer.tagged(tags, tag, |writer| Field::write(&self.$field, writer, nullable));
                    }
                })*
            }

            #[inline]
            fn for_each_error(&self, visit: &mut impl FnMut($crate::wire::ErrorCode)) {
                $($crate::wire::field::Field::visit_errors(&self.$field, visit);)*
            }

            fn raise_throttle_time(&mut self, ms: i32) {
                $(raise_if_throttle_time!($field, self, ms);)*
            }

            fn decode_into(
                &mut self,
                reader: &mut $crate::wire::reader::Reader<'_>,
            ) -> Result<(), $crate::wire::DecodeError> {
                use $crate::wire::field::Field;
                let version = reader.version();
                $(if matches!(version, $versions) && given_or!(None::<u32>; $(Some($tag))?).is_none() {
                    let nullable = given_or!(false; $(matches!(version, $null))?);
                    Field::read_into(&mut self.$field, reader, nullable)?;
                } else {
                    self.$field = given_or!(Default::default(); $($default)?);
                })*
                reader.tags(|tag, reader| {
                    $(if matches!(version, $versions) && given_or!(None; $(Some($tag))?) == Some(tag) {
                        let nullable = given_or!(false; $(matches!(version, $null))?);
                        self.$field = Field::read(reader, nullable)?;
                    })*
                    Ok(())
                })
            }
        }

        #[cfg(test)]
        impl $crate::wire::tests::Sample for $name {
            fn sample(rng: &mut fastrand::Rng, version: i16, _nullable: bool) -> Self {
                let mut message = Self::default();
                $(if matches!(version, $versions)
                    && (given_or!(None::<u32>; $(Some($tag))?).is_none() || rng.bool())
                {
                    let nullable = given_or!(false; $(matches!(version, $null))?);
                    message.$field = $crate::wire::tests::Sample::sample(rng, version, nullable);
                })*
                message
            }
        }
    )*};
}

/// Lets a field hold this struct or null. One byte comes first, negative for null.
macro_rules! nullable {
    ($name:ident) => {
        impl $crate::wire::field::Field for Option<$name> {
            fn write(&self, writer: &mut $crate::wire::writer::Writer<'_>, _: bool) {
                self.as_ref().map_or(-1i8, |_| 1).write(writer, false);
                if let Some(message) = self {
                    message.write(writer, false);
                }
            }

            fn read(
                reader: &mut $crate::wire::reader::Reader<'_>,
                _: bool,
            ) -> Result<Self, $crate::wire::DecodeError> {
                let is_present = i8::read(reader, false)? >= 0;
                is_present.then(|| $name::read(reader, false)).transpose()
            }
        }
    };
}
