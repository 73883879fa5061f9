//! The one port table. It feeds the firewall rules, the probes and docs/ports.md.

mod traffic;

use crate::cni::{Cni, CniName, Encapsulation};
use crate::names::{EtcdMode, Role, Roles};
use crate::net::Family;
use crate::plan::Network;
pub use traffic::{TCP, Traffic, UDP};

pub const API_SERVER: u16 = 6443;
pub const KUBELET: u16 = 10250;
pub const ETCD_CLIENT: u16 = 2379;
pub const ETCD_PEER: u16 = 2380;
/// A router takes a second connection from its neighbour for a restart, so a probe must never complete one.
pub const BGP: u16 = 179;
/// The default of `agent.port`.
pub const AGENT: u16 = 10290;
/// The default of `agent.metrics`, on loopback.
pub const METRICS: u16 = 10291;

words! {
    /// Whether `apply` opens ports, or leaves the firewall to the user.
    FirewallMode, "firewall mode" {
        Open = "open",
        Check = "check",
    }
}

/// A set of hosts, at either end of a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    ControlPlanes,
    EtcdMembers,
    EtcdClients,
    /// Every host that runs a kubelet.
    Nodes,
    /// The nodes, and callers outside the cluster.
    NodesAndClients,
    /// Every host in the cluster file.
    Everyone,
    /// The host that listens, alone.
    Itself,
}

/// The settings that decide which rows apply.
#[derive(Debug, Clone)]
pub struct Layout {
    pub etcd_mode: EtcdMode,
    pub cni: Cni,
    pub families: Vec<Family>,
    pub kube_proxy: bool,
    /// `None` without a bundle.
    pub agent_port: Option<u16>,
}

impl Group {
    pub fn includes(self, roles: &Roles, layout: &Layout) -> bool {
        match self {
            Self::ControlPlanes => roles.has(Role::ControlPlane),
            Self::EtcdMembers => match layout.etcd_mode {
                EtcdMode::Systemd => roles.has(Role::Etcd),
                EtcdMode::Stacked => roles.has(Role::ControlPlane),
                EtcdMode::External => false,
            },
            Self::EtcdClients => !roles.only_worker() || layout.cni.name == CniName::CalicoEtcd,
            Self::Nodes | Self::NodesAndClients => roles.runs_kubelet(),
            Self::Everyone => true,
            Self::Itself => false,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::ControlPlanes => "control planes",
            Self::EtcdMembers => "etcd members",
            Self::EtcdClients => "control planes and etcd members; every node with calico-etcd",
            Self::Nodes => "Kubernetes nodes",
            Self::NodesAndClients => "Kubernetes nodes and outside clients",
            Self::Everyone => "every host",
            Self::Itself => "the host itself",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    Always,
    Agent,
    StackedEtcd,
    KubeProxy,
    CalicoBgp,
    Plugin(CniName),
    Tunnel(CniName, Encapsulation),
    TunnelIn(CniName, Encapsulation, Family),
}

impl When {
    fn holds(self, layout: &Layout) -> bool {
        let Cni {
            name, encapsulation, ..
        } = layout.cni;
        let plugin = if name.is_calico() { CniName::Calico } else { name };
        match self {
            Self::Always => true,
            Self::Agent => layout.agent_port.is_some(),
            Self::StackedEtcd => layout.etcd_mode == EtcdMode::Stacked,
            Self::KubeProxy => layout.kube_proxy,
            Self::CalicoBgp => name.is_calico() && encapsulation != Encapsulation::Vxlan,
            Self::Plugin(wanted) => plugin == wanted,
            Self::Tunnel(wanted, tunnel) => plugin == wanted && encapsulation == tunnel,
            Self::TunnelIn(wanted, tunnel, family) => {
                Self::Tunnel(wanted, tunnel).holds(layout) && layout.families.contains(&family)
            }
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Always => "always".to_owned(),
            Self::Agent => "always; `agent.port` moves it".to_owned(),
            Self::StackedEtcd => "stacked etcd".to_owned(),
            Self::KubeProxy => "unless kube-proxy is skipped".to_owned(),
            Self::CalicoBgp => "calico without vxlan".to_owned(),
            Self::Plugin(name) => name.to_string(),
            Self::Tunnel(name, tunnel) => format!("{name} with {tunnel}"),
            Self::TunnelIn(name, tunnel, family) => format!("{name} with {tunnel}, {family}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Port {
    pub traffic: Traffic,
    pub purpose: &'static str,
    /// The programs that rightly hold it. None where the kernel does.
    pub programs: &'static [&'static str],
    pub on: Group,
    pub from: Group,
    pub when: When,
    /// A cluster forms without it.
    pub is_optional: bool,
}

impl Port {
    /// One that is not in the table.
    pub fn other(traffic: Traffic, purpose: &'static str) -> Self {
        Self {
            traffic,
            purpose,
            programs: &[],
            on: Group::Everyone,
            from: Group::Everyone,
            when: When::Always,
            is_optional: false,
        }
    }

    /// Servers are called at their primary address. What carries pod traffic is needed in each family.
    pub fn families(&self, layout: &Layout) -> Vec<Family> {
        let all = layout.families.iter().copied();
        match (self.when, self.traffic) {
            (When::TunnelIn(.., family), _) => vec![family],
            (_, Traffic::IpProtocol(_)) => all.filter(|family| *family == Family::V4).collect(),
            _ if self.on == Group::Nodes && matches!(self.from, Group::Nodes | Group::NodesAndClients) => all.collect(),
            _ => all.take(1).collect(),
        }
    }
}

#[rustfmt::skip]
pub const TABLE: &[Port] = {
    use CniName::{Calico, Cilium, Flannel};
    use Encapsulation::{Geneve, Ipip, Vxlan, Wireguard};
    use Group::{ControlPlanes, EtcdClients, EtcdMembers, Everyone, Itself, Nodes, NodesAndClients};
    use Traffic::{IpProtocol, Tcp, TcpAndUdpRange, Udp};
    use When::{Agent, Always, CalicoBgp, KubeProxy, Plugin, StackedEtcd, Tunnel, TunnelIn};
    const fn row(
        traffic: Traffic, purpose: &'static str, programs: &'static [&'static str], on: Group, from: Group, when: When,
    ) -> Port {
        Port { traffic, purpose, programs, on, from, when, is_optional: false }
    }
    const fn optional(port: Port) -> Port {
        Port { is_optional: true, ..port }
    }
    &[
        row(Tcp(API_SERVER), "API server", &["kube-apiserver"], ControlPlanes, NodesAndClients, Always),
        row(Tcp(ETCD_CLIENT), "etcd clients", &["etcd"], EtcdMembers, EtcdClients, Always),
        row(Tcp(ETCD_PEER), "etcd peers", &["etcd"], EtcdMembers, EtcdMembers, Always),
        row(Tcp(2381), "etcd health", &["etcd"], EtcdMembers, Itself, StackedEtcd),
        row(Tcp(10257), "controller manager", &["kube-controller-manager"], ControlPlanes, Itself, Always),
        row(Tcp(10259), "scheduler", &["kube-scheduler"], ControlPlanes, Itself, Always),
        row(Tcp(KUBELET), "kubelet", &["kubelet"], Nodes, ControlPlanes, Always),
        row(Tcp(10248), "kubelet health", &["kubelet"], Nodes, Itself, Always),
        row(Tcp(10256), "kube-proxy health", &["kube-proxy"], Nodes, Itself, KubeProxy),
        optional(row(TcpAndUdpRange(30000, 32767), "NodePort Services", &[], Nodes, NodesAndClients, Always)),
        row(Udp(8472), "Flannel VXLAN", &[], Nodes, Nodes, Tunnel(Flannel, Vxlan)),
        row(Udp(51820), "Flannel WireGuard", &[], Nodes, Nodes, TunnelIn(Flannel, Wireguard, Family::V4)),
        row(Udp(51821), "Flannel WireGuard", &[], Nodes, Nodes, TunnelIn(Flannel, Wireguard, Family::V6)),
        row(Tcp(BGP), "Calico BGP", &["bird", "bird6"], Nodes, Nodes, CalicoBgp),
        row(IpProtocol(4), "Calico IP-in-IP", &[], Nodes, Nodes, Tunnel(Calico, Ipip)),
        row(Udp(4789), "Calico VXLAN", &[], Nodes, Nodes, Tunnel(Calico, Vxlan)),
        row(Udp(8472), "Cilium VXLAN", &[], Nodes, Nodes, Tunnel(Cilium, Vxlan)),
        row(Udp(6081), "Cilium Geneve", &[], Nodes, Nodes, Tunnel(Cilium, Geneve)),
        optional(row(Tcp(4240), "Cilium health", &["cilium-agent", "cilium-health"], Nodes, Nodes, Plugin(Cilium))),
        row(Tcp(AGENT), "joinwright agent", &["joinwright-agent"], Everyone, Everyone, Agent),
    ]
};

impl Layout {
    pub fn new(etcd_mode: EtcdMode, network: &Network, kube_proxy: bool, agent_port: u16) -> Self {
        Self {
            etcd_mode,
            cni: network.cni,
            families: network.pod_subnets.families(),
            kube_proxy,
            agent_port: Some(agent_port),
        }
    }

    /// The rows that apply to this cluster.
    pub fn ports(&self) -> Vec<Port> {
        let placed = |port: &Port| match self.agent_port.filter(|_| port.when == When::Agent) {
            Some(number) => Port {
                traffic: Traffic::Tcp(number),
                ..*port
            },
            None => *port,
        };
        TABLE.iter().filter(|port| port.when.holds(self)).map(placed).collect()
    }

    /// The rows on which a host with these roles listens.
    pub fn ports_on(&self, roles: &Roles) -> Vec<Port> {
        self.ports()
            .into_iter()
            .filter(|port| port.on.includes(roles, self))
            .collect()
    }

    /// The rows on which the host `to` must accept the host `from`.
    pub fn ports_between(&self, from: &Roles, to: &Roles) -> Vec<Port> {
        self.ports_on(to)
            .into_iter()
            .filter(|port| port.from.includes(from, self))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Role::{ControlPlane, Etcd, Worker};

    fn between(etcd_mode: EtcdMode, cni: CniName, from: &[Role], to: &[Role]) -> String {
        let layout = Layout {
            etcd_mode,
            cni: cni.into(),
            families: vec![Family::V4],
            kube_proxy: true,
            agent_port: None,
        };
        let ports = layout.ports_between(&from.iter().copied().collect(), &to.iter().copied().collect());
        let single = ports
            .iter()
            .filter(|port| !matches!(port.traffic, Traffic::TcpAndUdpRange(..)));
        crate::join(single.map(|port| port.traffic), " ")
    }

    #[test]
    fn workers_reach_etcd_only_with_calico_etcd() {
        let both = [ControlPlane, Etcd];
        assert_eq!(
            between(EtcdMode::Systemd, CniName::Flannel, &[Worker], &both),
            "6443/tcp 8472/udp"
        );
        assert_eq!(
            between(EtcdMode::Systemd, CniName::CalicoEtcd, &[Worker], &[Etcd]),
            "2379/tcp"
        );
    }

    #[test]
    fn etcd_ports_follow_the_mode() {
        let ports = |mode| between(mode, CniName::None, &[ControlPlane], &[ControlPlane]);
        assert_eq!(ports(EtcdMode::Stacked), "6443/tcp 2379/tcp 2380/tcp 10250/tcp");
        assert_eq!(ports(EtcdMode::Systemd), "6443/tcp 10250/tcp");
        assert_eq!(
            between(EtcdMode::Systemd, CniName::Cilium, &[Etcd], &[Etcd]),
            "2379/tcp 2380/tcp"
        );
    }
}
