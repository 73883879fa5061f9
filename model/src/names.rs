//! Names of clusters, nodes and roles.

use std::collections::BTreeSet;
use std::str::FromStr;

use crate::Invalid;

/// With a role's name after it, how an agent's certificate names that role.
pub const ROLE_URI: &str = "urn:joinwright:role:";
/// In the certificate of whoever holds the secrets and asks for reports.
pub const OPERATOR_URI: &str = "urn:joinwright:role:operator";

checked_string! {
    /// A lower-case DNS name, as RFC 1123 and Kubernetes define it.
    DnsName
}

impl FromStr for DnsName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let advice = "Use letters, digits, hyphens and dots, with a letter or digit at both ends of each part.";
        if text.is_empty() {
            return Err(Invalid::new("the name is empty", advice));
        }
        if let Some(bad) = text
            .chars()
            .find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '.'))
        {
            return Err(Invalid::new(format!("a DNS name cannot hold {bad:?}"), advice));
        }
        if text
            .split('.')
            .any(|part| part.is_empty() || part.starts_with('-') || part.ends_with('-'))
        {
            return Err(Invalid::new(
                "a part of the name is empty, or starts or ends with a hyphen",
                advice,
            ));
        }
        if text.len() > 253 || text.split('.').any(|part| part.len() > 63) {
            return Err(Invalid::new(
                "the name is too long",
                "Keep it to 253 characters, and each part to 63.",
            ));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

/// Whether a resolver would take `text` for an IPv4 address, as it does `10.1` or `10.0.0.02`.
pub(crate) fn is_dotted_number(text: &str) -> bool {
    text.contains('.') && text.chars().all(|c| c.is_ascii_digit() || c == '.')
}

checked_string! {
    /// A node's host name and Kubernetes name. Lower case, because kubeadm folds it.
    NodeName
}

impl FromStr for NodeName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The name becomes the value of the label kubernetes.io/hostname, which stops at 63.
        if text.len() > 63 {
            return Err(Invalid::new(
                "a node name cannot be longer than 63 characters",
                "Shorten it.",
            ));
        }
        let DnsName(name) = text.parse()?;
        if is_dotted_number(&name) {
            return Err(Invalid::new(
                "this is an address, not a name",
                "Give the node a name, such as `node-1`.",
            ));
        }
        if name.split('.').next() == Some("localhost") {
            return Err(Invalid::new(
                "every host is called localhost",
                "Give the node a name of its own.",
            ));
        }
        Ok(Self(name))
    }
}

checked_string! {
    /// A cluster's name; it also names the folder of its secrets.
    ClusterName
}

impl FromStr for ClusterName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > 63 {
            return Err(Invalid::new(
                "a cluster name cannot be longer than 63 characters",
                "Shorten it.",
            ));
        }
        text.parse().map(|DnsName(name)| Self(name))
    }
}

words! {
    Role, "role" {
        ControlPlane = "control-plane" | "master" | "controlplane" | "control_plane",
        Etcd = "etcd",
        Worker = "worker" | "node",
    }
}

/// The roles of one node.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Roles(BTreeSet<Role>);

impl Roles {
    pub fn has(&self, role: Role) -> bool {
        self.0.contains(&role)
    }

    /// False for a host that only runs etcd.
    pub fn runs_kubelet(&self) -> bool {
        self.has(Role::ControlPlane) || self.has(Role::Worker)
    }

    pub fn only_worker(&self) -> bool {
        !self.has(Role::ControlPlane) && !self.has(Role::Etcd)
    }

    pub fn iter(&self) -> impl Iterator<Item = Role> {
        self.0.iter().copied()
    }
}

impl FromIterator<Role> for Roles {
    fn from_iter<I: IntoIterator<Item = Role>>(roles: I) -> Self {
        Self(roles.into_iter().collect())
    }
}

words! {
    /// Who runs etcd: our systemd unit, kubeadm's static pods, or someone else.
    EtcdMode, "etcd mode" {
        Systemd = "systemd",
        Stacked = "stacked",
        External = "external",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_names_are_folded() {
        assert_eq!("Node-A.Example".parse::<NodeName>().unwrap().as_str(), "node-a.example");
    }

    #[test]
    fn bad_node_names_say_why() {
        let long = "a".repeat(64);
        for (name, why) in [
            ("", "empty"),
            ("a_b", "'_'"),
            ("-a", "hyphen"),
            ("a..b", "empty"),
            ("../x", "'/'"),
            ("nöde", "'ö'"),
            ("10.0.0.1", "address"),
            ("LocalHost.localdomain", "localhost"),
            (&long, "63"),
        ] {
            let problem = name.parse::<NodeName>().unwrap_err().problem;
            assert!(problem.contains(why), "{name}: {problem}");
        }
    }

    #[test]
    fn old_role_names_are_understood() {
        assert_eq!("Master".parse(), Ok(Role::ControlPlane));
        assert_eq!("wroker".parse::<Role>().unwrap_err().advice, "Did you mean `worker`?");
    }
}
