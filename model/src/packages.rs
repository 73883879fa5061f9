//! Where a bare host gets its packages.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::url::Url;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Packages {
    /// Beside the host's own.
    pub repositories: Vec<Repository>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub containerd: Option<Release>,
}

words! {
    Format, "package format" {
        Deb = "deb",
        Rpm = "rpm",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository {
    pub format: Format,
    pub url: Url,
    /// For apt: the suite, then its components. Empty for a flat repository.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suite: Vec<Word>,
    pub trust: Trust,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Trust {
    HostKeys,
    KeyAt(Url),
    /// In ASCII armour.
    Key(String),
    Unsigned,
}

checked_string! {
    /// A suite or a component.
    Word
}

impl FromStr for Word {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "./_+-".contains(c)) {
            return Ok(Self(text.to_owned()));
        }
        Err(Invalid::new(
            "apt cannot take this as one name",
            "Use letters, digits and `./_+-`, and a list for several.",
        ))
    }
}

checked_string! {
    /// The first numbers of a version, such as 1.7 or 1.7.24.
    Release
}

impl Release {
    /// `version` is a package's, or what a program says, with any epoch and revision.
    pub fn includes(&self, version: &str) -> bool {
        let upstream = version.split_once(':').map_or(version, |(_, rest)| rest);
        upstream
            .strip_prefix(&self.0)
            .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
    }
}

impl FromStr for Release {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.strip_prefix(['v', 'V']).unwrap_or(text);
        if text.split('.').count() <= 3
            && text
                .split('.')
                .all(|part| crate::net::parse_decimal::<u32>(part).is_some())
        {
            return Ok(Self(text.to_owned()));
        }
        Err(Invalid::new(
            "this is not a release number",
            "Write one such as 1.7 or 1.7.24, without a package's revision.",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_ends_where_a_number_does() {
        let release: Release = "v1.7.2".parse().unwrap();
        assert!(
            ["1.7.2", "1.7.2-1.1", "1.7.2~ds1-6", "2:1.7.2+dfsg"]
                .iter()
                .all(|version| release.includes(version))
        );
        assert!(
            !["1.7.24", "1.7", "11.7.2", "1:2.1.7.2"]
                .iter()
                .any(|version| release.includes(version))
        );
    }
}
