//! IP families, and values that a dual-stack cluster has once for each family.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{InvalidValue, join};

string_enum! {
    /// IPv4 or IPv6.
    pub enum Family("IP family") {
        V4 = "IPv4",
        V6 = "IPv6",
    }
}

/// An address or a subnet.
pub trait HasFamily {
    /// Returns whether the value is IPv4 or IPv6.
    fn family(&self) -> Family;
}

impl HasFamily for IpAddr {
    fn family(&self) -> Family {
        if self.is_ipv4() { Family::V4 } else { Family::V6 }
    }
}

impl HasFamily for IpNet {
    fn family(&self) -> Family {
        self.addr().family()
    }
}

/// One address or subnet, or one for each IP family. The first belongs to the cluster's primary family.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<T>", bound(deserialize = "T: HasFamily + Copy + Deserialize<'de>"))]
pub struct PerFamily<T>(Vec<T>);

impl<T: HasFamily + Copy> TryFrom<Vec<T>> for PerFamily<T> {
    type Error = InvalidValue;

    fn try_from(values: Vec<T>) -> Result<Self, InvalidValue> {
        let advice = "Give one value, or one for IPv4 and one for IPv6.";
        match values.as_slice() {
            [] => Err(InvalidValue::new("the list is empty", advice)),
            [_] => Ok(Self(values)),
            [first, second] if first.family() != second.family() => Ok(Self(values)),
            _ => Err(InvalidValue::new(
                "there is more than one value for an IP family",
                advice,
            )),
        }
    }
}

impl<T: HasFamily + Copy> PerFamily<T> {
    /// Returns the value for the primary family.
    pub fn primary(&self) -> T {
        self.0[0]
    }

    /// Returns the value for `family`, if there is one.
    pub fn get(&self, family: Family) -> Option<T> {
        self.iter().find(|value| value.family() == family)
    }

    /// Returns the values, the primary one first.
    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.0.iter().copied()
    }

    /// Returns the families that have a value, the primary one first.
    pub fn families(&self) -> Vec<Family> {
        self.0.iter().map(T::family).collect()
    }

    /// Moves the value for `family` to the front, if there is one.
    pub fn with_primary(mut self, family: Family) -> Self {
        self.0.sort_by_key(|value| value.family() != family);
        self
    }
}

/// Separates the values with a comma, as kubeadm and the kubelet expect.
impl<T: fmt::Display> fmt::Display for PerFamily<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&join(&self.0, ","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_validated_when_deserialised() {
        assert!(serde_json::from_str::<PerFamily<IpAddr>>("[]").is_err());
        assert!(serde_json::from_str::<PerFamily<IpAddr>>(r#"["10.0.0.1", "10.0.0.2"]"#).is_err());

        let dual_stack: PerFamily<IpAddr> = serde_json::from_str(r#"["10.0.0.1", "fd00::1"]"#).unwrap();
        assert_eq!(dual_stack.with_primary(Family::V6).to_string(), "fd00::1,10.0.0.1");
    }
}
