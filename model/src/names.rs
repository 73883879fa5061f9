//! Validated DNS, node and cluster names, the roles of a node, and the ways to run etcd.

use std::collections::BTreeSet;
use std::str::FromStr;

use crate::InvalidValue;

/// The prefix of the URI SANs in an agent's certificate. Each role of its node has one SAN: this prefix, then the role.
pub const ROLE_URI_PREFIX: &str = "urn:joinwright:role:";
/// The URI SAN in the client certificate with which an administrator requests the agents' reports.
pub const OPERATOR_URI: &str = "urn:joinwright:role:operator";
/// The prefix of the URI SAN in a pool's credential, which can only ask to enrol a host. The pool's name follows.
pub const ENROLMENT_URI_PREFIX: &str = "urn:joinwright:enrol:";
/// A worker's certificate has a URI SAN with this prefix for each label that its kubelet may not set, as `KEY=VALUE`.
///
/// A control plane whose bundle does not list the worker yet takes the labels from there.
pub const LABEL_URI_PREFIX: &str = "urn:joinwright:label:";
/// Like [`LABEL_URI_PREFIX`], for each of the worker's taints, as `KEY=VALUE:EFFECT`.
pub const TAINT_URI_PREFIX: &str = "urn:joinwright:taint:";

validated_string! {
    /// A lower-case DNS name, as RFC 1123 and Kubernetes define it.
    pub struct DnsName(String);
}

/// Converts the name to lower case.
impl FromStr for DnsName {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let advice = "Use letters, digits, hyphens and dots, with a letter or digit at both ends of each part.";
        if text.is_empty() {
            return Err(InvalidValue::new("the name is empty", advice));
        }

        let is_forbidden = |c: &char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '.');
        if let Some(character) = text.chars().find(is_forbidden) {
            return Err(InvalidValue::new(
                format!("a DNS name cannot contain {character:?}"),
                advice,
            ));
        }

        let is_malformed = |part: &str| part.is_empty() || part.starts_with('-') || part.ends_with('-');
        if text.split('.').any(is_malformed) {
            return Err(InvalidValue::new(
                "a part of the name is empty, or starts or ends with a hyphen",
                advice,
            ));
        }

        if text.len() > 253 || text.split('.').any(|part| part.len() > 63) {
            return Err(InvalidValue::new(
                "the name is too long",
                "Keep it to 253 characters, and each part to 63.",
            ));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

/// Whether `text` has only digits and dots. A resolver treats such text as an IPv4 address, even `10.1` or `10.0.0.02`.
pub(crate) fn is_dotted_number(text: &str) -> bool {
    text.contains('.') && text.chars().all(|c| c.is_ascii_digit() || c == '.')
}

validated_string! {
    /// The name of a node, used both as its host name and for its Node. It is lower case, as kubeadm would make it.
    pub struct NodeName(String);
}

impl NodeName {
    /// Wraps a name that was put together from valid parts.
    pub(crate) fn from_valid(name: String) -> Self {
        Self(name)
    }
}

impl FromStr for NodeName {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        // The name becomes the value of the label kubernetes.io/hostname, which is limited to 63 characters.
        if text.len() > 63 {
            return Err(InvalidValue::new(
                "a node name cannot be longer than 63 characters",
                "Shorten it.",
            ));
        }

        let DnsName(name) = text.parse()?;
        if is_dotted_number(&name) {
            return Err(InvalidValue::new(
                "this is an address, not a name",
                "Give the node a name, such as `node-1`.",
            ));
        }
        if name.split('.').next() == Some("localhost") {
            return Err(InvalidValue::new(
                "every host is called localhost",
                "Give the node a name of its own.",
            ));
        }
        Ok(Self(name))
    }
}

validated_string! {
    /// The name of a cluster. It is also the name of the folder that holds the cluster's secrets.
    pub struct ClusterName(String);
}

impl FromStr for ClusterName {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        if text.len() > 63 {
            return Err(InvalidValue::new(
                "a cluster name cannot be longer than 63 characters",
                "Shorten it.",
            ));
        }
        let DnsName(name) = text.parse()?;
        Ok(Self(name))
    }
}

string_enum! {
    /// A role that the cluster file gives to a node.
    pub enum Role("role") {
        ControlPlane = "control-plane" | "master" | "controlplane" | "control_plane",
        Etcd = "etcd",
        Worker = "worker" | "node",
    }
}

/// The roles of one node.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Roles(BTreeSet<Role>);

impl Roles {
    /// Whether the host has one of the roles in `filter`. An empty filter matches every host.
    pub fn matches_filter(&self, filter: &[Role]) -> bool {
        filter.is_empty() || filter.iter().any(|role| self.has(*role))
    }

    /// Whether the node has this role.
    pub fn has(&self, role: Role) -> bool {
        self.0.contains(&role)
    }

    /// Whether the node is part of Kubernetes. A host that runs only etcd is not.
    pub fn runs_kubelet(&self) -> bool {
        self.has(Role::ControlPlane) || self.has(Role::Worker)
    }

    /// Whether the node has neither the control-plane role nor the etcd role.
    pub fn is_worker_only(&self) -> bool {
        !self.has(Role::ControlPlane) && !self.has(Role::Etcd)
    }

    /// Returns the roles, in the order in which `Role` declares them.
    pub fn iter(&self) -> impl Iterator<Item = Role> {
        self.0.iter().copied()
    }
}

impl FromIterator<Role> for Roles {
    fn from_iter<I: IntoIterator<Item = Role>>(roles: I) -> Self {
        Self(roles.into_iter().collect())
    }
}

string_enum! {
    /// How the cluster's etcd is run.
    pub enum EtcdMode("etcd mode") {
        /// As a systemd unit that joinwright renders, on the nodes with the etcd role.
        Systemd = "systemd",
        /// As kubeadm's static pods, on the control planes.
        Stacked = "stacked",
        /// Outside the cluster file's nodes. joinwright does not manage it.
        External = "external",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_names_are_converted_to_lower_case() {
        assert_eq!("Node-A.Example".parse::<NodeName>().unwrap().as_str(), "node-a.example");
    }

    #[test]
    fn the_error_for_a_bad_node_name_gives_the_reason() {
        let too_long = "a".repeat(64);
        for (name, reason) in [
            ("", "empty"),
            ("a_b", "'_'"),
            ("-a", "hyphen"),
            ("a..b", "empty"),
            ("../x", "'/'"),
            ("nöde", "'ö'"),
            ("10.0.0.1", "address"),
            ("LocalHost.localdomain", "localhost"),
            (&too_long, "63"),
        ] {
            let problem = name.parse::<NodeName>().unwrap_err().problem;
            assert!(problem.contains(reason), "{name}: {problem}");
        }
    }

    #[test]
    fn role_aliases_are_accepted_and_typos_get_a_suggestion() {
        assert_eq!("Master".parse(), Ok(Role::ControlPlane));
        assert_eq!("wroker".parse::<Role>().unwrap_err().advice, "Did you mean `worker`?");
    }
}
