//! Node labels and taints, validated by Kubernetes' rules.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::InvalidValue;
use crate::names::DnsName;

/// The labels in Kubernetes' reserved domains that a kubelet may set on its own Node.
const KUBELET_LABELS: &[&str] = &[
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

validated_string! {
    /// The key of a label or a taint: `name` or `prefix/name`.
    pub struct LabelKey(String);
}

impl FromStr for LabelKey {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let name = match text.split_once('/') {
            Some((prefix, name)) => {
                validate_prefix(prefix)?;
                name
            }
            None => text,
        };
        if name.is_empty() {
            return Err(InvalidValue::new(
                "the key has no name",
                "Write `name` or `example.com/name`.",
            ));
        }
        validate_name_or_value(name, "a key")?;
        Ok(Self(text.to_owned()))
    }
}

impl LabelKey {
    /// Whether the key is allowed in the kubelet's `--node-labels`.
    ///
    /// The kubelet exits if that flag has a label under kubernetes.io or k8s.io, with a few exceptions.
    pub fn kubelet_may_set(&self) -> bool {
        let Some((prefix, _)) = self.0.split_once('/') else {
            return true;
        };
        let is_reserved = is_in_domain(prefix, "kubernetes.io") || is_in_domain(prefix, "k8s.io");
        if !is_reserved {
            return true;
        }
        is_in_domain(prefix, "kubelet.kubernetes.io")
            || is_in_domain(prefix, "node.kubernetes.io")
            || KUBELET_LABELS.contains(&self.as_str())
    }
}

/// Whether `name` is `domain` or one of its subdomains.
fn is_in_domain(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain)
        .is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
}

validated_string! {
    /// The value of a label or a taint. It may be empty.
    #[derive(Default)]
    pub struct LabelValue(String);
}

impl FromStr for LabelValue {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        validate_name_or_value(text, "a value")?;
        Ok(Self(text.to_owned()))
    }
}

/// Validates the part of a key before the slash, which must be a lower-case DNS name.
fn validate_prefix(prefix: &str) -> Result<(), InvalidValue> {
    let lower_case: DnsName = prefix.parse()?;
    if lower_case.as_str() != prefix {
        return Err(InvalidValue::new(
            "a key's prefix cannot contain upper-case letters",
            "Write it in lower case.",
        ));
    }
    Ok(())
}

/// Validates a key's name or a value, which have the same rules. `noun` is what an error calls the text.
fn validate_name_or_value(text: &str, noun: &str) -> Result<(), InvalidValue> {
    const PUNCTUATION: [char; 3] = ['-', '_', '.'];

    let advice = "Use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at both ends.";
    let is_forbidden = |c: &char| !c.is_ascii_alphanumeric() && !PUNCTUATION.contains(c);
    if let Some(character) = text.chars().find(is_forbidden) {
        let problem = format!("Kubernetes does not allow {character:?} in {noun}");
        return Err(InvalidValue::new(problem, advice));
    }
    if text.len() > 63 || text.starts_with(PUNCTUATION) || text.ends_with(PUNCTUATION) {
        let problem = format!("Kubernetes does not allow this as {noun}");
        return Err(InvalidValue::new(problem, advice));
    }
    Ok(())
}

string_enum! {
    /// What a taint does to pods that do not tolerate it.
    pub enum TaintEffect("taint effect") {
        NoSchedule = "NoSchedule",
        PreferNoSchedule = "PreferNoSchedule",
        NoExecute = "NoExecute",
    }
}

/// A taint on a Node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Taint {
    pub key: LabelKey,
    pub value: LabelValue,
    pub effect: TaintEffect,
}

impl Taint {
    /// Whether a taint with this key describes a state such as "not ready", and a controller removes it afterwards.
    pub fn is_temporary(key: &str) -> bool {
        let prefixes = [
            "node.kubernetes.io/",
            "node.cloudprovider.kubernetes.io/",
            "node.cilium.io/",
        ];
        prefixes.iter().any(|prefix| key.starts_with(prefix))
    }

    /// Returns the taint with which kubeadm keeps workloads off a control plane.
    pub fn control_plane() -> Self {
        Self {
            key: LabelKey("node-role.kubernetes.io/control-plane".to_owned()),
            value: LabelValue::default(),
            effect: TaintEffect::NoSchedule,
        }
    }
}

/// Parses kubectl's syntax: `key=value:Effect` or `key:Effect`.
impl FromStr for Taint {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let Some((key_and_value, effect)) = text.rsplit_once(':') else {
            return Err(InvalidValue::new(
                "the taint's effect is missing",
                "Write it as `key=value:NoSchedule`.",
            ));
        };
        let (key, value) = key_and_value.split_once('=').unwrap_or((key_and_value, ""));
        Ok(Self {
            key: key.parse()?,
            value: value.parse()?,
            effect: effect.parse()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubelet_may_set_only_some_reserved_labels() {
        for (key, allowed) in [
            ("disk", true),
            ("notkubernetes.io/x", true),
            ("topology.kubernetes.io/zone", true),
            ("a.node.kubernetes.io/x", true),
            ("node-role.kubernetes.io/worker", false),
            ("node-restriction.kubernetes.io/x", false),
            ("k8s.io/x", false),
        ] {
            assert_eq!(key.parse::<LabelKey>().unwrap().kubelet_may_set(), allowed, "{key}");
        }
    }

    #[test]
    fn taints_are_parsed_in_kubectl_syntax() {
        assert_eq!(
            "node-role.kubernetes.io/control-plane:NoSchedule".parse(),
            Ok(Taint::control_plane())
        );
        assert_eq!("gpu=007:NoExecute".parse::<Taint>().unwrap().value.as_str(), "007");
        for bad in [
            "gpu",
            "gpu=a b:NoSchedule",
            "=x:NoSchedule",
            "gpu:Never",
            "A.b/c:NoSchedule",
        ] {
            assert!(bad.parse::<Taint>().is_err(), "{bad}");
        }
    }
}
