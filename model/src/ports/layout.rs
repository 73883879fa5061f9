//! Selects the ports that one cluster uses from the table of all ports, and the hosts and IP families that need each.

use super::table::{ClusterPort, HostGroup, PORT_TABLE, PortCondition};
use super::traffic::Traffic;
use crate::cni::{Cni, CniName, Encapsulation};
use crate::names::{EtcdMode, Role, Roles};
use crate::net::Family;

/// The settings that decide which rows of the port table apply to a cluster.
#[derive(Debug, Clone)]
pub struct PortLayout {
    pub etcd_mode: EtcdMode,
    pub cni: Cni,
    /// The IP families of the pod subnets, the primary one first.
    pub families: Vec<Family>,
    /// Whether the cluster runs kube-proxy.
    pub kube_proxy: bool,
    /// The port on which the agents listen. It is `None` if the agent runs without a bundle.
    pub agent_port: Option<u16>,
    /// Whether `bootstrap` installs the CNI plugin, so that its settings are known.
    pub installs_cni: bool,
    /// The IP family of the virtual address, if there is one.
    pub virtual_ip_family: Option<Family>,
}

impl PortLayout {
    /// Returns the rows that apply to this cluster. The agent's row has the cluster's own `agent.port`.
    pub fn ports(&self) -> Vec<ClusterPort> {
        let mut ports = Vec::new();
        for mut port in PORT_TABLE.iter().copied() {
            if !self.satisfies(port.condition) {
                continue;
            }
            if port.condition == PortCondition::AgentPortKnown
                && let Some(agent_port) = self.agent_port
            {
                port.traffic = Traffic::Tcp(agent_port);
            }
            ports.push(port);
        }
        ports
    }

    /// Returns the ports on which a host with these roles listens, without those that may be unused.
    pub fn ports_on(&self, roles: &Roles) -> Vec<ClusterPort> {
        let mut ports = self.ports();
        ports.retain(|port| port.listeners.includes(roles, self) && !port.may_be_unused);
        ports
    }

    /// Returns the ports on which a host with `listener_roles` must accept traffic from a host with `client_roles`.
    pub fn ports_between(&self, client_roles: &Roles, listener_roles: &Roles) -> Vec<ClusterPort> {
        let mut ports = self.ports_on(listener_roles);
        ports.retain(|port| port.clients.includes(client_roles, self));
        ports
    }

    fn satisfies(&self, condition: PortCondition) -> bool {
        match condition {
            PortCondition::Always => true,
            PortCondition::AgentPortKnown => self.agent_port.is_some(),
            PortCondition::StackedEtcd => self.etcd_mode == EtcdMode::Stacked,
            PortCondition::KubeProxy => self.kube_proxy,
            PortCondition::CalicoBgp => self.cni.name.is_calico() && self.cni.encapsulation != Encapsulation::Vxlan,
            PortCondition::CalicoBgpBesideVxlan => {
                self.uses_tunnel(CniName::Calico, Encapsulation::Vxlan) && !self.installs_cni
            }
            PortCondition::VirtualIp => self.virtual_ip_family.is_some(),
            PortCondition::Plugin(name) => self.uses_plugin(name),
            PortCondition::InstalledByAgent(name) => self.cni.name == name && self.installs_cni,
            PortCondition::InstalledByUser(name) => self.cni.name == name && !self.installs_cni,
            PortCondition::Tunnel(name, encapsulation) => self.uses_tunnel(name, encapsulation),
            PortCondition::TunnelForFamily(name, encapsulation, family) => {
                self.uses_tunnel(name, encapsulation) && self.families.contains(&family)
            }
        }
    }

    /// Whether the cluster uses this CNI plugin. calico-etcd (Calico with etcd as its datastore) counts as Calico.
    fn uses_plugin(&self, name: CniName) -> bool {
        if self.cni.name.is_calico() {
            name == CniName::Calico
        } else {
            name == self.cni.name
        }
    }

    fn uses_tunnel(&self, name: CniName, encapsulation: Encapsulation) -> bool {
        self.uses_plugin(name) && self.cni.encapsulation == encapsulation
    }
}

impl HostGroup {
    /// Whether a host with these roles belongs to the group. It is false for `SameHost`, which roles do not decide.
    pub fn includes(self, roles: &Roles, layout: &PortLayout) -> bool {
        match self {
            Self::ControlPlanes => roles.has(Role::ControlPlane),
            Self::EtcdMembers => match layout.etcd_mode {
                EtcdMode::Systemd => roles.has(Role::Etcd),
                EtcdMode::Stacked => roles.has(Role::ControlPlane),
                EtcdMode::External => false,
            },
            Self::EtcdClients => !roles.is_worker_only() || layout.cni.name == CniName::CalicoEtcd,
            Self::Nodes | Self::NodesAndPods | Self::NodesAndOutsideClients => roles.runs_kubelet(),
            Self::AllHosts => true,
            Self::SameHost => false,
        }
    }
}

impl ClusterPort {
    /// Returns the IP families in which this port must be reachable.
    ///
    /// Ports that carry pod traffic are needed in every family. Other servers are only contacted at their primary
    /// address.
    pub fn families(&self, layout: &PortLayout) -> Vec<Family> {
        if let PortCondition::TunnelForFamily(_, _, family) = self.condition {
            return vec![family];
        }
        if self.condition == PortCondition::VirtualIp {
            return Vec::from_iter(layout.virtual_ip_family);
        }

        let mut families = layout.families.clone();
        let carries_pod_traffic = self.listeners == HostGroup::Nodes
            && matches!(self.clients, HostGroup::Nodes | HostGroup::NodesAndOutsideClients);
        if matches!(self.traffic, Traffic::IpProtocol(_)) {
            // The only other such row is IP-in-IP, which works over IPv4 alone.
            families.retain(|family| *family == Family::V4);
        } else if !carries_pod_traffic {
            families.truncate(1);
        }
        families
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Role::{ControlPlane, Etcd, Worker};

    /// Lists the ports between two hosts, without the NodePort range.
    fn ports_between(etcd_mode: EtcdMode, cni: CniName, client: &[Role], listener: &[Role]) -> String {
        let layout = PortLayout {
            etcd_mode,
            cni: cni.into(),
            families: vec![Family::V4],
            kube_proxy: true,
            agent_port: None,
            installs_cni: false,
            virtual_ip_family: None,
        };
        let mut ports = layout.ports_between(&client.iter().copied().collect(), &listener.iter().copied().collect());
        ports.retain(|port| !matches!(port.traffic, Traffic::TcpAndUdpRange(..)));
        crate::join(ports.iter().map(|port| port.traffic), " ")
    }

    #[test]
    fn workers_reach_etcd_only_with_calico_etcd() {
        assert_eq!(
            ports_between(EtcdMode::Systemd, CniName::Flannel, &[Worker], &[ControlPlane, Etcd]),
            "6443/tcp 8472/udp"
        );
        assert_eq!(
            ports_between(EtcdMode::Systemd, CniName::CalicoEtcd, &[Worker], &[Etcd]),
            "2379/tcp"
        );
    }

    #[test]
    fn etcd_ports_depend_on_the_etcd_mode() {
        let between_control_planes = |mode| ports_between(mode, CniName::None, &[ControlPlane], &[ControlPlane]);
        assert_eq!(
            between_control_planes(EtcdMode::Stacked),
            "6443/tcp 2379/tcp 2380/tcp 10250/tcp"
        );
        assert_eq!(between_control_planes(EtcdMode::Systemd), "6443/tcp 10250/tcp");
        assert_eq!(
            ports_between(EtcdMode::Systemd, CniName::Cilium, &[Etcd], &[Etcd]),
            "2379/tcp 2380/tcp"
        );
    }
}
