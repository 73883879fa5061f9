//! The interfaces that network plugins and kube-proxy make.

use joinwright_model::cni::{Cni, CniName, Encapsulation};
use joinwright_model::net::Family;

use crate::host::pattern::fits;

/// `tunl0` is not among them: the ipip module makes it by itself.
const PATTERNS: &[&str] = &[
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

pub fn is_cni_link(name: &str) -> bool {
    PATTERNS.iter().any(|pattern| fits(pattern, name))
}

/// The interface through which pod traffic leaves for another node, unless that is the node's own.
pub fn tunnel(cni: Cni, family: Family) -> Option<&'static str> {
    let names = match (cni.name, cni.encapsulation) {
        (_, Encapsulation::None) => return None,
        (_, Encapsulation::Ipip) => return (family == Family::V4).then_some("tunl0"),
        (CniName::Flannel, Encapsulation::Wireguard) => ["flannel-wg", "flannel-wg-v6"],
        (CniName::Flannel, _) => ["flannel.1", "flannel-v6.1"],
        (CniName::Cilium, _) => ["cilium_host"; 2],
        _ => ["vxlan.calico", "vxlan-v6.calico"],
    };
    Some(names[usize::from(family == Family::V6)])
}

pub fn is_tunnel(name: &str) -> bool {
    ["flannel.*", "flannel-wg", "vxlan.calico", "tunl0", "cilium_host"]
        .iter()
        .any(|pattern| fits(pattern, name))
}

/// An example of each kind of interface that a plugin makes: its name and its kind.
pub fn made_by(cni: CniName) -> &'static [(&'static str, &'static str)] {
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
