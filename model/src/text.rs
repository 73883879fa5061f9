//! Values that are typed as text, and the words used to talk about them.

use std::fmt::Display;

/// Why a typed value cannot be used, and the way out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{problem}. {advice}")]
pub struct Invalid {
    pub problem: String,
    pub advice: String,
}

impl Invalid {
    pub fn new(problem: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            advice: advice.into(),
        }
    }

    /// A word that is none of `known`; `what` names its kind.
    pub fn unknown(what: &str, word: &str, known: &[&str]) -> Self {
        let advice = suggest(closest(word, known), &format!("Use one of: {}.", known.join(", ")));
        Self::new(format!("unknown {what}"), advice)
    }
}

/// The known word that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    const LONGEST_WORD: usize = 100;
    let fold = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = fold(word);
    if word.len() > LONGEST_WORD {
        return None;
    }
    let distances = known
        .iter()
        .map(|candidate| (strsim::osa_distance(&word, &fold(candidate)), *candidate));
    distances
        .filter(|(distance, _)| *distance <= (word.len() / 3).clamp(1, 3))
        .min()
        .map(|(_, near)| near)
}

pub fn suggest(near: Option<&str>, otherwise: &str) -> String {
    near.map_or_else(|| otherwise.to_owned(), |near| format!("Did you mean `{near}`?"))
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

/// "1 node", "2 nodes".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Formats advice that has several steps: `goal`, then a numbered list with one step on each line.
pub fn numbered_steps<T: Display>(goal: &str, steps: impl IntoIterator<Item = T>) -> String {
    let mut text = goal.to_owned();
    for (index, step) in steps.into_iter().enumerate() {
        text += &format!("\n{}. {step}", index + 1);
    }
    text
}

/// Stores a type as its text, so that reading a stored value validates it again.
macro_rules! stored_as_text {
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

/// A string that only its `FromStr` can make.
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(&self.0)
            }
        }

        stored_as_text!($name);
    };
}

/// An enum whose variants are words. The first spelling is the one written; case is ignored when reading.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($variant:ident = $word:literal $(| $alias:literal)*),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            /// Every accepted spelling.
            pub const SPELLINGS: &[&str] = &[$($word $(, $alias)*),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $(if [$word $(, $alias)*].iter().any(|word| word.eq_ignore_ascii_case(text)) {
                    return Ok(Self::$variant);
                })+
                Err($crate::Invalid::unknown($what, text, &[$($word),+]))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.as_str())
            }
        }

        stored_as_text!($name);
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_near_words_only() {
        let known = ["podSubnet", "serviceSubnet", "cni"];
        assert_eq!(closest("pod_subnet", &known), Some("podSubnet"));
        assert_eq!(closest("servceSubnets", &known), Some("serviceSubnet"));
        assert_eq!(closest("cin", &known), Some("cni"));
        assert_eq!(closest("dns", &known), None);
    }
}
