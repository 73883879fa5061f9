//! Pools: groups of workers that the cluster file does not list one by one.
//!
//! All hosts of a pool get the same bundle. Each then *enrols*: a control plane gives it a name and a certificate.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::InvalidValue;
use crate::labels::Taint;
use crate::names::{DnsName, NodeName};
use crate::net::{HasFamily, PerFamily};
use crate::plan::Labels;

/// A pool node's name is the pool's name, a hyphen, and this many hex digits.
const SUFFIX_DIGITS: usize = 12;
/// A node's name may have 63 characters.
const MAX_POOL_NAME_LENGTH: usize = 63 - 1 - SUFFIX_DIGITS;
const BUNDLE_PREFIX: &str = "pool-";

/// The common name of the intermediate CA that signs the certificates of the pools' agents.
pub const POOL_CA_NAME: &str = "joinwright-pool-ca";

validated_string! {
    /// The name of a pool, with which the names of its nodes begin.
    pub struct PoolName(String);
}

impl FromStr for PoolName {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let name: DnsName = text.parse()?;
        if text.contains('.') {
            return Err(InvalidValue::new(
                "a pool's name cannot contain a dot",
                "Use letters, digits and hyphens.",
            ));
        }
        if text.len() > MAX_POOL_NAME_LENGTH {
            return Err(InvalidValue::new(
                format!("a pool's name cannot be longer than {MAX_POOL_NAME_LENGTH} characters"),
                "Shorten it.",
            ));
        }
        Ok(Self(name.to_string()))
    }
}

impl PoolName {
    /// Returns the pool whose nodes have names such as `node_name`, or `None` if no pool's nodes could.
    pub fn from_node_name(node_name: &str) -> Option<Self> {
        let (pool, suffix) = node_name.rsplit_once('-')?;
        let is_lower_case_hex = suffix.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        if suffix.len() != SUFFIX_DIGITS || !is_lower_case_hex {
            return None;
        }
        pool.parse().ok()
    }

    /// Makes the name of one of the pool's nodes, from the start of a hash in hex.
    pub fn node_name(&self, hex_hash: &str) -> Result<NodeName, InvalidValue> {
        format!("{self}-{hex_hash:.SUFFIX_DIGITS$}").parse()
    }

    /// The name of the pool's bundle. The bundle also has it in place of a node's name.
    pub fn bundle_name(&self) -> NodeName {
        NodeName::from_valid(format!("{BUNDLE_PREFIX}{self}"))
    }
}

/// A pool's name, and where its hosts are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolIdentity {
    pub name: PoolName,
    pub subnets: PerFamily<IpNet>,
}

impl PoolIdentity {
    /// Whether `addresses` has one address in each of the pool's subnets, in the same order.
    pub fn contains(&self, addresses: &PerFamily<IpAddr>) -> bool {
        let is_inside = |address: IpAddr| {
            let subnet = self.subnets.get(address.family());
            subnet.is_some_and(|subnet| subnet.contains(&address))
        };
        addresses.families() == self.subnets.families() && addresses.iter().all(is_inside)
    }
}

/// What a control plane's bundle says about a pool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    #[serde(flatten)]
    pub identity: PoolIdentity,
    /// The labels that a kubelet is not allowed to set.
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// How many hosts may be enrolled at one time.
    pub max_nodes: Option<usize>,
    /// How long a node may be silent before it is removed. `None` keeps silent nodes.
    pub remove_silent_after_seconds: Option<u64>,
    /// The lifetime of a node's agent certificate.
    pub certificate_validity_seconds: u64,
}

/// Whether so many of `node_count` nodes are silent that the cause is more likely the network than their hosts.
///
/// That is so for more than a fifth of them, but never for a single node.
pub fn are_too_many_silent(silent_count: usize, node_count: usize) -> bool {
    silent_count > (node_count / 5).max(1)
}

/// The route on which `joinwright status` asks a control plane's agent for the enrolled hosts.
///
/// Takes nothing, and returns a list of `ClusterNode`.
pub const POOL_NODES_ROUTE: &str = "/v1/pool-nodes";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_name_leads_back_to_its_pool() {
        for pool in ["web", "a-0123456789ab", "7", &"x".repeat(MAX_POOL_NAME_LENGTH)] {
            let pool: PoolName = pool.parse().unwrap();
            let node = pool.node_name("00112233445566778899").unwrap();
            assert_eq!(node.as_str(), format!("{pool}-001122334455"));
            assert_eq!(PoolName::from_node_name(node.as_str()), Some(pool));
        }
        for other in ["web", "web-1", "web-00112233445g", "web-0011223344556", "-001122334455"] {
            assert_eq!(PoolName::from_node_name(other), None, "{other}");
        }
    }
}
