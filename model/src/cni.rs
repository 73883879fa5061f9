//! The network plugin that the user will install.

use serde::{Deserialize, Serialize};

use crate::net::Family;

words! {
    CniName, "CNI" {
        Flannel = "flannel",
        Calico = "calico",
        CalicoEtcd = "calico-etcd",
        Cilium = "cilium",
        None = "none",
    }
}

words! {
    /// How pod traffic travels between nodes. `None` is plain routing.
    Encapsulation, "encapsulation" {
        Vxlan = "vxlan",
        Ipip = "ipip",
        Geneve = "geneve",
        Wireguard = "wireguard",
        None = "none" | "host-gw" | "native",
    }
}

impl CniName {
    /// The first is what the plugin's stock manifest uses.
    pub fn encapsulations(self) -> &'static [Encapsulation] {
        use Encapsulation::{Geneve, Ipip, Vxlan, Wireguard};
        match self {
            Self::Flannel => &[Vxlan, Wireguard, Encapsulation::None],
            Self::Calico | Self::CalicoEtcd => &[Ipip, Vxlan, Encapsulation::None],
            Self::Cilium => &[Vxlan, Geneve, Encapsulation::None],
            Self::None => &[Encapsulation::None],
        }
    }

    pub fn is_calico(self) -> bool {
        matches!(self, Self::Calico | Self::CalicoEtcd)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cni {
    pub name: CniName,
    pub encapsulation: Encapsulation,
    pub mtu: Option<u16>,
}

impl From<CniName> for Cni {
    fn from(name: CniName) -> Self {
        Self {
            name,
            encapsulation: name.encapsulations()[0],
            mtu: None,
        }
    }
}

impl Cni {
    /// What a pod's largest packet grows to between nodes, if the pods' MTU is set.
    pub fn largest_packet(self, family: Family) -> Option<u32> {
        let outer = if family == Family::V4 { 20 } else { 40 };
        let added = match self.encapsulation {
            Encapsulation::Vxlan | Encapsulation::Geneve => outer + 30,
            Encapsulation::Wireguard => outer + 40,
            Encapsulation::Ipip if family == Family::V4 => outer,
            Encapsulation::Ipip | Encapsulation::None => 0,
        };
        self.mtu.map(|mtu| u32::from(mtu) + added)
    }
}
