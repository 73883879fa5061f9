//! Macros that define types which are parsed from text and stored as text.

/// Implements `Serialize` with `Display` and `Deserialize` with `FromStr`, so that a stored value is validated again
/// when it is read.
macro_rules! serde_as_string {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                text.parse().map_err(|invalid| serde::de::Error::custom(format_args!("{text:?}: {invalid}")))
            }
        }
    )+};
}

/// Defines a wrapper around a `String` that is known to be valid.
///
/// The caller implements `FromStr`, which is the only way for other modules to create a value.
macro_rules! validated_string {
    ($(#[$attribute:meta])* pub struct $name:ident(String);) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            /// Returns the validated text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(&self.0)
            }
        }

        serde_as_string!($name);
    };
}

/// Defines an enum whose variants are parsed from, displayed as and stored as fixed strings.
///
/// Each variant has its canonical spelling, and then any aliases after `|`. Parsing ignores case. The string after the
/// enum's name is the noun for its parse error, as in "unknown role".
macro_rules! string_enum {
    (
        $(#[$attribute:meta])*
        pub enum $name:ident($noun:literal) {
            $($(#[$variant_attribute:meta])* $variant:ident = $spelling:literal $(| $alias:literal)*),+ $(,)?
        }
    ) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$variant_attribute])* $variant),+
        }

        impl $name {
            /// Every variant, in the order of declaration.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            /// Every accepted spelling, including the aliases.
            pub const SPELLINGS: &[&str] = &[$($spelling $(, $alias)*),+];

            /// Returns the canonical spelling.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $spelling),+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::InvalidValue;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $(if [$spelling $(, $alias)*].iter().any(|spelling| spelling.eq_ignore_ascii_case(text)) {
                    return Ok(Self::$variant);
                })+
                Err(Self::Err::unknown($noun, text, &[$($spelling),+]))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.as_str())
            }
        }

        serde_as_string!($name);
    };
}
