//! Node labels and taints.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::names::DnsName;

fn check_label_text(text: &str, what: &str) -> Result<(), Invalid> {
    let advice = "Use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at both ends.";
    if let Some(bad) = text
        .chars()
        .find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_' | '.'))
    {
        return Err(Invalid::new(
            format!("Kubernetes does not allow {bad:?} in {what}"),
            advice,
        ));
    }
    if text.len() > 63 || text.trim_matches(['-', '_', '.']) != text {
        return Err(Invalid::new(
            format!("Kubernetes does not allow this as {what}"),
            advice,
        ));
    }
    Ok(())
}

checked_string! {
    /// The key of a label or a taint: `name` or `prefix/name`.
    LabelKey
}

impl FromStr for LabelKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = match text.split_once('/') {
            Some((prefix, name)) if prefix.parse::<DnsName>()?.as_str() == prefix => name,
            Some(_) => {
                return Err(Invalid::new(
                    "a key's prefix cannot hold capitals",
                    "Write it in lower case.",
                ));
            }
            None => text,
        };
        if name.is_empty() {
            return Err(Invalid::new(
                "the key has no name",
                "Write `name` or `example.com/name`.",
            ));
        }
        check_label_text(name, "a key").map(|()| Self(text.to_owned()))
    }
}

impl LabelKey {
    /// The kubelet exits when `--node-labels` holds any other label in Kubernetes' own namespaces.
    pub fn kubelet_may_set(&self) -> bool {
        const ALLOWED: &[&str] = &[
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
        let Some((prefix, _)) = self.0.split_once('/') else {
            return true;
        };
        let under = |domain: &str| {
            prefix
                .strip_suffix(domain)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        !(under("kubernetes.io") || under("k8s.io"))
            || under("kubelet.kubernetes.io")
            || under("node.kubernetes.io")
            || ALLOWED.contains(&self.as_str())
    }
}

checked_string! {
    /// The value of a label or a taint. It may be empty.
    #[derive(Default)]
    LabelValue
}

impl FromStr for LabelValue {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        check_label_text(text, "a value").map(|()| Self(text.to_owned()))
    }
}

words! {
    TaintEffect, "taint effect" {
        NoSchedule = "NoSchedule",
        PreferNoSchedule = "PreferNoSchedule",
        NoExecute = "NoExecute",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Taint {
    pub key: LabelKey,
    pub value: LabelValue,
    pub effect: TaintEffect,
}

impl Taint {
    /// The taint with which kubeadm keeps workloads off a control plane.
    pub fn control_plane() -> Self {
        Self {
            key: LabelKey("node-role.kubernetes.io/control-plane".to_owned()),
            value: LabelValue::default(),
            effect: TaintEffect::NoSchedule,
        }
    }
}

/// As kubectl spells it: `key=value:Effect` or `key:Effect`.
impl FromStr for Taint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (pair, effect) = text
            .rsplit_once(':')
            .ok_or_else(|| Invalid::new("the taint has no effect", "Write it as `key=value:NoSchedule`."))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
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
    fn knows_which_labels_stop_the_kubelet() {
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
    fn reads_taints_as_kubectl_does() {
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
