//! An item of `pools` in the cluster file.

use std::time::Duration;

use ipnet::IpNet;
use joinwright_model::InvalidValue;
use joinwright_model::labels;
use joinwright_model::net::parse_decimal;
use joinwright_model::pool::PoolName;

use super::flags::Flags;
use super::node::{NodeLabelValue, Taint};
use super::values::{JSON_SCALAR_TYPES, parse_interval};
use crate::limits::MAX_NODES;
use crate::yaml::{Field, List, Map, RawMap, Required, ShortOrLong, impl_scalars, sections};

sections! {
    /// An item of `pools`.
    Pool {
        /// The pool's name, with which the names of its nodes begin.
        "name" name: Required<PoolName>,
        /// The subnet in which the hosts have their addresses, one per IP family.
        "subnet" subnet: Required<List<IpNet>>,
        /// Labels of each Node.
        "labels" labels: Field<Map<NodeLabelValue>>,
        /// Taints of each Node, each `key=value:Effect` or a map.
        "taints" taints: Field<List<ShortOrLong<labels::Taint, Taint>>>,
        /// KubeletConfiguration fields for this pool's nodes only.
        "kubeletConfiguration" kubelet_configuration: Field<RawMap>,
        /// Flags for this pool's kubelets. They override the top-level `kubeletExtraArgs`, flag by flag.
        "kubeletExtraArgs" kubelet_extra_args: Field<Flags>,
        /// How many hosts may be enrolled at one time. Default: no limit.
        "maxNodes" max_nodes: Field<NodeCount>,
        /// How long a node may be silent before it is removed from the cluster, or `never`. Default: 24h.
        "removeSilentAfter" remove_silent_after: Field<IntervalOrNever>,
        /// Change this number to replace the credential in the pool's bundle, and to revoke the old one. Default: 1.
        "credentialVersion" credential_version: Field<CredentialVersion>,
        /// Revokes the pool's credential, so that no host can enrol. The pool's nodes stay. Default: false.
        "closed" closed: Field<bool>,
    }
}

#[derive(Debug)]
pub struct NodeCount(pub usize);

/// A duration, or `None` for the word `never`.
#[derive(Debug)]
pub struct IntervalOrNever(pub Option<Duration>);

#[derive(Debug)]
pub struct CredentialVersion(pub u32);

impl_scalars! {
    PoolName: str::parse => {"type": JSON_SCALAR_TYPES, "pattern": "^[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?$"};
    NodeCount: parse_node_count => {"type": "integer", "minimum": 1, "maximum": MAX_NODES};
    IntervalOrNever: parse_interval_or_never => {"type": "string"};
    CredentialVersion: parse_credential_version => {"type": "integer", "minimum": 0};
}

fn parse_node_count(text: &str) -> Result<NodeCount, InvalidValue> {
    match parse_decimal(text) {
        Some(count @ 1..=MAX_NODES) => Ok(NodeCount(count)),
        _ => Err(InvalidValue::new(
            format!("this is not a number from 1 to {MAX_NODES}"),
            "For no limit, remove this key. To let no host enrol, set `closed: true`.",
        )),
    }
}

fn parse_interval_or_never(text: &str) -> Result<IntervalOrNever, InvalidValue> {
    if text.eq_ignore_ascii_case("never") {
        return Ok(IntervalOrNever(None));
    }
    match parse_interval(text) {
        Ok(interval) => Ok(IntervalOrNever(Some(interval.0))),
        Err(invalid) => Err(InvalidValue::new(
            invalid.problem,
            "Write one such as 30m, 6h or 1d, or the word `never`.",
        )),
    }
}

fn parse_credential_version(text: &str) -> Result<CredentialVersion, InvalidValue> {
    let invalid = || InvalidValue::new("this is not a whole number", "Write one such as 2.");
    parse_decimal(text).map(CredentialVersion).ok_or_else(invalid)
}
