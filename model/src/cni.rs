//! The CNI plugin, and how it carries pod traffic between nodes.

use serde::{Deserialize, Serialize};

use crate::net::Family;

string_enum! {
    /// A supported CNI plugin.
    pub enum CniName("CNI") {
        Flannel = "flannel",
        Calico = "calico",
        /// Calico with etcd as its datastore, so every node connects to etcd.
        CalicoEtcd = "calico-etcd",
        Cilium = "cilium",
        /// Any other plugin. joinwright adds no kernel module or port for it.
        None = "none",
    }
}

string_enum! {
    /// How pod traffic travels between nodes.
    pub enum Encapsulation("encapsulation") {
        Vxlan = "vxlan",
        Ipip = "ipip",
        Geneve = "geneve",
        Wireguard = "wireguard",
        /// Plain routing, without a tunnel.
        None = "none" | "host-gw" | "native",
    }
}

impl CniName {
    /// Returns the encapsulations that the plugin supports. The first is the default of its upstream manifest.
    pub fn encapsulations(self) -> &'static [Encapsulation] {
        use Encapsulation::{Geneve, Ipip, Vxlan, Wireguard};
        match self {
            Self::Flannel => &[Vxlan, Wireguard, Encapsulation::None],
            Self::Calico | Self::CalicoEtcd => &[Ipip, Vxlan, Encapsulation::None],
            Self::Cilium => &[Vxlan, Geneve, Encapsulation::None],
            Self::None => &[Encapsulation::None],
        }
    }

    /// Whether this is Calico, with either datastore.
    pub fn is_calico(self) -> bool {
        matches!(self, Self::Calico | Self::CalicoEtcd)
    }
}

/// The cluster file's `network.cni`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cni {
    pub name: CniName,
    pub encapsulation: Encapsulation,
    /// The MTU of the pods' interfaces, if the cluster file sets it.
    pub mtu: Option<u16>,
}

/// Gives the plugin its default encapsulation, and leaves the MTU unset.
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
    /// Returns the MTU that the network between the nodes needs: the pods' MTU plus the tunnel's headers.
    ///
    /// Returns `None` if the pods' MTU is not set.
    pub fn required_node_mtu(self, family: Family) -> Option<u32> {
        // UDP, then VXLAN or Geneve, then the inner Ethernet header.
        const VXLAN_OR_GENEVE_HEADERS: u32 = 8 + 8 + 14;
        // UDP, then WireGuard's header and authentication tag.
        const WIREGUARD_HEADERS: u32 = 8 + 32;

        let outer_ip_header = if family == Family::V4 { 20 } else { 40 };
        let overhead = match self.encapsulation {
            Encapsulation::Vxlan | Encapsulation::Geneve => outer_ip_header + VXLAN_OR_GENEVE_HEADERS,
            Encapsulation::Wireguard => outer_ip_header + WIREGUARD_HEADERS,
            // IP-in-IP carries only IPv4, so it adds nothing to IPv6 packets.
            Encapsulation::Ipip if family == Family::V4 => outer_ip_header,
            Encapsulation::Ipip | Encapsulation::None => 0,
        };
        self.mtu.map(|mtu| u32::from(mtu) + overhead)
    }
}
