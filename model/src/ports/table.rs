//! The port table: every port that a cluster may use, which hosts listen on it, and which hosts connect to it.

use super::traffic::{Traffic, VRRP};
use crate::cni::{CniName, Encapsulation};
use crate::net::Family;
use crate::port_numbers::{API_SERVER, BGP, DEFAULT_AGENT_PORT, ETCD_CLIENT, ETCD_PEER, KUBELET, NODE_PORTS};

/// One row of the port table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClusterPort {
    pub traffic: Traffic,
    /// What the port is for, as shown in messages and in docs/ports.md.
    pub purpose: &'static str,
    /// The programs that are expected to listen on the port. It is empty if the kernel handles the traffic.
    pub programs: &'static [&'static str],
    /// The hosts that listen on the port.
    pub listeners: HostGroup,
    /// The hosts that connect to the port.
    pub clients: HostGroup,
    /// Which clusters use the port.
    pub condition: PortCondition,
    /// Whether a cluster can come up while the port is blocked.
    pub is_optional: bool,
    /// Whether the port serves something that the user may or may not install, such as metrics-server. The host's
    /// firewall is opened for it. But it is not probed, and another program may hold it.
    pub may_be_unused: bool,
}

impl ClusterPort {
    /// Creates a row for traffic that is not in the table, such as an entry of `firewall.extraPorts`.
    pub fn custom(traffic: Traffic, purpose: &'static str) -> Self {
        Self {
            traffic,
            purpose,
            programs: &[],
            listeners: HostGroup::AllHosts,
            clients: HostGroup::AllHosts,
            condition: PortCondition::Always,
            is_optional: false,
            may_be_unused: false,
        }
    }
}

/// The hosts that listen on a port, or that connect to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostGroup {
    ControlPlanes,
    EtcdMembers,
    /// Control planes and etcd members. With calico-etcd (Calico that keeps its data in etcd), the workers too.
    EtcdClients,
    /// Every host that runs a kubelet.
    Nodes,
    /// Every host that runs a kubelet, and the pods. A pod reaches another node from its own node's address.
    NodesAndPods,
    /// Every host that runs a kubelet, and clients outside the cluster.
    NodesAndOutsideClients,
    /// Every host in the cluster file.
    AllHosts,
    /// Only the host that listens on the port.
    SameHost,
}

impl HostGroup {
    /// Returns the group's description for docs/ports.md.
    pub fn describe(self) -> &'static str {
        match self {
            Self::ControlPlanes => "control planes",
            Self::EtcdMembers => "etcd members",
            Self::EtcdClients => "control planes and etcd members; every node with calico-etcd",
            Self::Nodes => "Kubernetes nodes",
            Self::NodesAndPods => "Kubernetes nodes and pods",
            Self::NodesAndOutsideClients => "Kubernetes nodes and outside clients",
            Self::AllHosts => "every host",
            Self::SameHost => "the host itself",
        }
    }
}

/// The condition under which a cluster uses a port. `CniName::Calico` also matches calico-etcd.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PortCondition {
    Always,
    /// The agent's port is known, which it is unless the agent runs without a bundle.
    AgentPortKnown,
    /// etcd runs as kubeadm's static pods.
    StackedEtcd,
    /// The cluster runs kube-proxy.
    KubeProxy,
    /// The CNI is Calico without VXLAN, so it exchanges routes over BGP.
    CalicoBgp,
    /// The user installs Calico with VXLAN. Its operator then runs BGP too, unless it is told not to.
    CalicoBgpBesideVxlan,
    /// The cluster has a virtual address.
    VirtualIp,
    /// The cluster uses this CNI plugin.
    Plugin(CniName),
    /// `bootstrap` installs this CNI plugin.
    InstalledByAgent(CniName),
    /// The user installs this CNI plugin.
    InstalledByUser(CniName),
    /// The cluster uses this CNI plugin with this encapsulation.
    Tunnel(CniName, Encapsulation),
    /// Like `Tunnel`, and the pods have addresses of this IP family.
    TunnelForFamily(CniName, Encapsulation, Family),
}

impl PortCondition {
    /// Returns the condition's description for docs/ports.md.
    pub fn describe(self) -> String {
        match self {
            Self::Always => "always".to_owned(),
            Self::AgentPortKnown => "always; `agent.port` changes the number".to_owned(),
            Self::StackedEtcd => "stacked etcd".to_owned(),
            Self::KubeProxy => "unless kube-proxy is skipped".to_owned(),
            Self::CalicoBgp => "calico without vxlan".to_owned(),
            Self::CalicoBgpBesideVxlan => "calico with vxlan, if you install it".to_owned(),
            Self::VirtualIp => "`kubernetes.virtualIP`".to_owned(),
            Self::Plugin(name) => name.to_string(),
            Self::InstalledByAgent(name) => format!("{name}, if `bootstrap` installs it"),
            Self::InstalledByUser(name) => format!("{name}, if you install it"),
            Self::Tunnel(name, encapsulation) => format!("{name} with {encapsulation}"),
            Self::TunnelForFamily(name, encapsulation, family) => format!("{name} with {encapsulation}, {family}"),
        }
    }
}

/// Every port that a cluster may use. `PortLayout::ports` selects the rows that apply to one cluster.
#[rustfmt::skip]
pub const PORT_TABLE: &[ClusterPort] = {
    use CniName::{Calico, Cilium, Flannel};
    use Encapsulation::{Geneve, Ipip, Vxlan, Wireguard};
    use HostGroup::{ControlPlanes, EtcdClients, EtcdMembers, AllHosts, SameHost, Nodes, NodesAndOutsideClients, NodesAndPods};
    use Traffic::{IpProtocol, Tcp, TcpAndUdpRange, Udp};
    use PortCondition::{AgentPortKnown, Always, CalicoBgp, KubeProxy, Plugin, StackedEtcd, Tunnel, TunnelForFamily};
    use PortCondition::{CalicoBgpBesideVxlan, InstalledByAgent, InstalledByUser, VirtualIp};

    const fn row(
        traffic: Traffic,
        purpose: &'static str,
        programs: &'static [&'static str],
        listeners: HostGroup,
        clients: HostGroup,
        condition: PortCondition,
    ) -> ClusterPort {
        ClusterPort { traffic, purpose, programs, listeners, clients, condition, is_optional: false, may_be_unused: false }
    }

    const fn optional(port: ClusterPort) -> ClusterPort {
        ClusterPort { is_optional: true, ..port }
    }

    const fn may_be_unused(port: ClusterPort) -> ClusterPort {
        ClusterPort { is_optional: true, may_be_unused: true, ..port }
    }

    const IP_IN_IP: u8 = 4;
    const NODE_PORT_RANGE: Traffic = TcpAndUdpRange(NODE_PORTS.0, NODE_PORTS.1);

    &[
        row(Tcp(API_SERVER), "API server", &["kube-apiserver"], ControlPlanes, NodesAndOutsideClients, Always),
        row(IpProtocol(VRRP), "keepalived VRRP", &[], ControlPlanes, ControlPlanes, VirtualIp),
        row(Tcp(ETCD_CLIENT), "etcd clients", &["etcd"], EtcdMembers, EtcdClients, Always),
        row(Tcp(ETCD_PEER), "etcd peers", &["etcd"], EtcdMembers, EtcdMembers, Always),
        row(Tcp(2381), "etcd health", &["etcd"], EtcdMembers, SameHost, StackedEtcd),
        row(Tcp(10257), "controller manager", &["kube-controller-manager"], ControlPlanes, SameHost, Always),
        row(Tcp(10259), "scheduler", &["kube-scheduler"], ControlPlanes, SameHost, Always),
        row(Tcp(KUBELET), "kubelet", &["kubelet"], Nodes, ControlPlanes, Always),
        may_be_unused(row(Tcp(KUBELET), "kubelet, for metrics-server", &[], Nodes, NodesAndPods, Always)),
        row(Tcp(10248), "kubelet health", &["kubelet"], Nodes, SameHost, Always),
        row(Tcp(10256), "kube-proxy health", &["kube-proxy"], Nodes, SameHost, KubeProxy),
        optional(row(NODE_PORT_RANGE, "NodePort Services", &[], Nodes, NodesAndOutsideClients, Always)),
        row(Udp(8472), "Flannel VXLAN", &[], Nodes, Nodes, Tunnel(Flannel, Vxlan)),
        row(Udp(51820), "Flannel WireGuard", &[], Nodes, Nodes, TunnelForFamily(Flannel, Wireguard, Family::V4)),
        row(Udp(51821), "Flannel WireGuard", &[], Nodes, Nodes, TunnelForFamily(Flannel, Wireguard, Family::V6)),
        row(Tcp(BGP), "Calico BGP", &["bird", "bird6"], Nodes, Nodes, CalicoBgp),
        may_be_unused(row(Tcp(BGP), "Calico BGP", &[], Nodes, Nodes, CalicoBgpBesideVxlan)),
        row(Tcp(5473), "Calico Typha", &["calico-typha"], Nodes, Nodes, InstalledByAgent(Calico)),
        may_be_unused(row(Tcp(5473), "Calico Typha", &[], Nodes, Nodes, InstalledByUser(Calico))),
        row(IpProtocol(IP_IN_IP), "Calico IP-in-IP", &[], Nodes, Nodes, Tunnel(Calico, Ipip)),
        row(Udp(4789), "Calico VXLAN", &[], Nodes, Nodes, Tunnel(Calico, Vxlan)),
        row(Udp(8472), "Cilium VXLAN", &[], Nodes, Nodes, Tunnel(Cilium, Vxlan)),
        row(Udp(6081), "Cilium Geneve", &[], Nodes, Nodes, Tunnel(Cilium, Geneve)),
        optional(row(Tcp(4240), "Cilium health", &["cilium-agent", "cilium-health"], Nodes, Nodes, Plugin(Cilium))),
        may_be_unused(row(Tcp(4244), "Cilium Hubble", &[], Nodes, NodesAndPods, Plugin(Cilium))),
        row(Tcp(DEFAULT_AGENT_PORT), "joinwright agent", &["joinwright-agent"], AllHosts, AllHosts, AgentPortKnown),
    ]
};
