//! What a Kubernetes node needs from its kernel.

use crate::cni::{Cni, CniName, Encapsulation};
use crate::net::Family;

/// The sysctl that must be 1 for the host to route pod traffic.
fn forwarding_sysctl(family: Family) -> &'static str {
    match family {
        Family::V4 => "net.ipv4.ip_forward",
        Family::V6 => "net.ipv6.conf.all.forwarding",
    }
}

/// The sysctl that must be 1 for kube-proxy's rules to see traffic between pods on one bridge.
pub fn bridge_sysctl(family: Family) -> &'static str {
    match family {
        Family::V4 => "net.bridge.bridge-nf-call-iptables",
        Family::V6 => "net.bridge.bridge-nf-call-ip6tables",
    }
}

/// Calico and Cilium route each pod, with no bridge.
pub fn needs_bridge_netfilter(cni: Cni) -> bool {
    cni.name == CniName::Flannel
}

/// The sysctls that must be 1.
pub fn sysctls(cni: Cni, families: &[Family]) -> Vec<&'static str> {
    let mut keys: Vec<_> = families.iter().copied().map(forwarding_sysctl).collect();
    if needs_bridge_netfilter(cni) {
        keys.extend(families.iter().copied().map(bridge_sysctl));
    }
    keys
}

pub fn modules(cni: Cni) -> Vec<&'static str> {
    let tunnel = match cni.encapsulation {
        Encapsulation::Vxlan => Some("vxlan"),
        Encapsulation::Ipip => Some("ipip"),
        Encapsulation::Geneve => Some("geneve"),
        Encapsulation::Wireguard => Some("wireguard"),
        Encapsulation::None => None,
    };
    [
        Some("overlay"),
        needs_bridge_netfilter(cni).then_some("br_netfilter"),
        tunnel,
    ]
    .into_iter()
    .flatten()
    .collect()
}
