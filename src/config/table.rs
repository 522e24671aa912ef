//! The machinery behind [`super::keys`]: one declaration yields a struct, its defaults and a
//! table of keys that read and write its fields as text.

use super::Kind;

/// One setting, stored in a field of `T`.
pub(super) struct Key<T> {
    pub name: &'static str,
    /// Kafka's name for the setting at broker level. Often the same as `name`.
    pub broker_name: &'static str,
    #[cfg(test)]
    pub default: &'static str,
    pub help: &'static str,
    pub kind: fn() -> Kind,
    #[cfg(test)]
    pub accepts: fn() -> String,
    /// Fails with the reason, worded to follow the key and the value.
    pub set: fn(&mut T, &str) -> Result<(), String>,
    pub get: fn(&T) -> Option<String>,
}

/// Each row reads `field: Type = "name" | "broker name", Format, "default";` under its help.
/// Fields in the second block are not settings.
macro_rules! settings {
    (
        $(#[$meta:meta])*
        pub struct $Struct:ident in $TABLE:ident {
            $(
                $(#[doc = $help:literal])+
                $field:ident: $Type:ty =
                    $name:literal $(| $broker_name:literal)?, $format:expr, $default:literal;
            )+
        }
        $(with { $($(#[$extra_meta:meta])* $visibility:vis $extra:ident: $Extra:ty,)+ })?
    ) => {
        $(#[$meta])*
        pub struct $Struct {
            $($(#[doc = $help])+ pub $field: $Type,)+
            $($($(#[$extra_meta])* $visibility $extra: $Extra,)+)?
        }

        impl Default for $Struct {
            fn default() -> Self {
                Self {
                    $($field: Format::<$Type>::parse(&$format, $default)
                        .expect(concat!("the default of ", $name, " is valid")),)+
                    $($($extra: Default::default(),)+)?
                }
            }
        }

        pub(super) static $TABLE: &[Key<$Struct>] = &[$(Key {
            name: $name,
            broker_name: [$($broker_name,)? $name][0],
            #[cfg(test)]
            default: $default,
            help: concat!($($help),+).trim_ascii(),
            kind: || Format::<$Type>::kind(&$format),
            #[cfg(test)]
            accepts: || Format::<$Type>::accepts(&$format),
            set: |target, text| {
                target.$field = Format::<$Type>::parse(&$format, text)?;
                Ok(())
            },
            get: |target| Format::<$Type>::show(&$format, &target.$field),
        },)+];
    };
}
pub(super) use settings;
