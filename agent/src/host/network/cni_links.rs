//! The names of the network interfaces that CNI plugins and kube-proxy create.

use joinwright_model::cni::{Cni, CniName, Encapsulation};
use joinwright_model::net::Family;

use crate::host::pattern::matches_pattern;

/// Shell patterns for those names. `tunl0` is not among them, because the kernel's ipip module creates it by itself.
const CNI_LINK_PATTERNS: &[&str] = &[
    "cni0",
    "flannel.*",
    "flannel-*",
    "cali*",
    "vxlan*.calico",
    "wireguard.cali",
    "wg-v6.cali",
    "cilium_*",
    "lxc_health",
    "lxc????????????",
    "kube-ipvs0",
    "kube-bridge",
    "kube-dummy-if",
    "nodelocaldns",
    "weave",
    "antrea-gw0",
    "ovn*",
];

/// Shell patterns for the interfaces that tunnel pod traffic to other nodes.
const TUNNEL_PATTERNS: &[&str] = &["flannel.*", "flannel-*", "vxlan*.calico", "tunl0", "cilium_host"];

/// Whether a CNI plugin or kube-proxy creates interfaces with this name.
pub fn is_cni_link(name: &str) -> bool {
    CNI_LINK_PATTERNS.iter().any(|pattern| matches_pattern(pattern, name))
}

/// Whether an interface with this name is a CNI plugin's tunnel to other nodes.
pub fn is_tunnel(name: &str) -> bool {
    TUNNEL_PATTERNS.iter().any(|pattern| matches_pattern(pattern, name))
}

/// Returns the tunnel interface through which pod traffic leaves for other nodes.
///
/// Returns `None` if the traffic is not encapsulated, and so leaves through the node's own interface.
pub fn tunnel_name(cni: Cni, family: Family) -> Option<&'static str> {
    let (ipv4_name, ipv6_name) = match (cni.name, cni.encapsulation) {
        (_, Encapsulation::None) => (None, None),
        (_, Encapsulation::Ipip) => (Some("tunl0"), None),
        (CniName::Flannel, Encapsulation::Wireguard) => (Some("flannel-wg"), Some("flannel-wg-v6")),
        (CniName::Flannel, _) => (Some("flannel.1"), Some("flannel-v6.1")),
        (CniName::Cilium, _) => (Some("cilium_host"), Some("cilium_host")),
        _ => (Some("vxlan.calico"), Some("vxlan-v6.calico")),
    };
    match family {
        Family::V4 => ipv4_name,
        Family::V6 => ipv6_name,
    }
}

/// Returns an example of each kind of interface that a plugin creates, as its name and its link type.
pub fn example_links(cni: CniName) -> &'static [(&'static str, &'static str)] {
    match cni {
        CniName::Flannel => &[("veth1a2b3c4d", "veth"), ("cni0", "bridge"), ("flannel.1", "vxlan")],
        CniName::Calico | CniName::CalicoEtcd => &[
            ("cali1a2b3c4d5e6", "veth"),
            ("tunl0", "ipip"),
            ("vxlan.calico", "vxlan"),
        ],
        CniName::Cilium => &[
            ("lxc1a2b3c4d5e6f", "veth"),
            ("cilium_host", "veth"),
            ("cilium_vxlan", "vxlan"),
        ],
        CniName::None => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_plugins_tunnel_is_recognised_by_its_name() {
        for &name in CniName::ALL {
            for &encapsulation in Encapsulation::ALL {
                for &family in Family::ALL {
                    let tunnel = tunnel_name(
                        Cni {
                            name,
                            encapsulation,
                            mtu: None,
                        },
                        family,
                    );
                    assert!(tunnel.is_none_or(is_tunnel), "{tunnel:?}");
                }
            }
        }
    }
}
