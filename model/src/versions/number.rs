//! Version numbers, and the range of Kubernetes and etcd versions that joinwright supports.

use std::fmt;
use std::str::FromStr;

use crate::InvalidValue;
use crate::net::parse_decimal;

/// The oldest Kubernetes version that joinwright supports.
pub const OLDEST_KUBERNETES: Version = Version::new(1, 30, 0);
/// The newest minor version of Kubernetes 1 that joinwright knows. A later one is treated like this one.
pub const NEWEST_KUBERNETES_MINOR: u32 = 37;

const OLDEST_ETCD_MINOR: u32 = 4;
/// The newest minor version of etcd 3 whose flags joinwright knows.
pub const NEWEST_ETCD_MINOR: u32 = 7;

/// The first release of etcd 3.5 that repairs its list of members for 3.6. After an upgrade from an earlier one,
/// removed members can come back, and promoted members can become learners again.
pub const FIRST_ETCD_SAFE_BEFORE_3_6: Version = Version::new(3, 5, 26);
/// How many minor versions a kubelet may be behind the API server.
pub const MAX_KUBELET_LAG: u32 = 3;

/// A version with all three numbers, such as 1.34.3.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    /// Creates the version `major.minor.patch`.
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// Returns the first version in `text`, such as 1.34.3 in the output `Kubernetes v1.34.3+k3s1`.
    pub fn find_in(text: &str) -> Option<Self> {
        let mut candidates = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        candidates.find_map(|candidate| candidate.parse().ok())
    }
}

impl FromStr for Version {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match parse_numbers(text).as_deref() {
            Some(&[major, minor, patch]) => Ok(Self { major, minor, patch }),
            Some(&[major, minor]) => Err(InvalidValue::new(
                format!("{major}.{minor} does not say which patch release"),
                format!("Write all three numbers, such as {major}.{minor}.3."),
            )),
            _ => Err(InvalidValue::new(
                "this is not a version number",
                "Write three numbers, such as 1.34.3.",
            )),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// A version of etcd 3, such as 3.5.30 or 3.5. The patch number is optional because no rendered file depends on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EtcdVersion {
    pub minor: u32,
    pub patch: Option<u32>,
}

impl EtcdVersion {
    /// Whether this version is certainly older than `other`. A missing patch number counts as the latest patch.
    pub fn is_older_than(self, other: Version) -> bool {
        Version::new(3, self.minor, self.patch.unwrap_or(u32::MAX)) < other
    }
}

impl FromStr for EtcdVersion {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match parse_numbers(text).as_deref() {
            Some(&[3, minor]) if minor >= OLDEST_ETCD_MINOR => Ok(Self { minor, patch: None }),
            Some(&[3, minor, patch]) if minor >= OLDEST_ETCD_MINOR => Ok(Self {
                minor,
                patch: Some(patch),
            }),
            _ => Err(InvalidValue::new(
                "this is not a supported etcd version",
                "Use 3.4 or a later 3.x, such as 3.5.30.",
            )),
        }
    }
}

impl fmt::Display for EtcdVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.patch {
            Some(patch) => write!(formatter, "3.{}.{patch}", self.minor),
            None => write!(formatter, "3.{}", self.minor),
        }
    }
}

serde_as_string!(Version, EtcdVersion);

/// Parses numbers that are separated by dots, after an optional `v`.
fn parse_numbers(text: &str) -> Option<Vec<u32>> {
    let numbers = text.strip_prefix(['v', 'V']).unwrap_or(text);
    numbers.split('.').map(parse_decimal).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_needs_all_three_numbers() {
        assert_eq!(
            "1.30".parse::<Version>().unwrap_err().problem,
            "1.30 does not say which patch release"
        );
        assert_eq!("v1.34.3".parse(), Ok(Version::new(1, 34, 3)));
    }
}
