//! Applies the port table to one cluster: which rows it uses, and which hosts and IP families each row concerns.

use super::table::{Group, Port, TABLE, When};
use super::traffic::Traffic;
use crate::cni::{Cni, CniName, Encapsulation};
use crate::names::{EtcdMode, Role, Roles};
use crate::net::Family;

/// The settings that decide which rows of the port table apply to a cluster.
#[derive(Debug, Clone)]
//@rename PortLayout
pub struct Layout {
    pub etcd_mode: EtcdMode,
    pub cni: Cni,
    /// The IP families of the pod subnets, the primary one first.
    pub families: Vec<Family>,
    /// Whether the cluster runs kube-proxy.
    pub kube_proxy: bool,
    /// The port on which the agents listen. It is `None` if the agent runs without a bundle.
    pub agent_port: Option<u16>,
}

impl Layout {
    /// Returns the rows that apply to this cluster. The agent's row has the cluster's own `agent.port`.
    pub fn ports(&self) -> Vec<Port> {
        let mut ports = Vec::new();
        for mut port in TABLE.iter().copied() {
            if !self.satisfies(port.when) {
                continue;
            }
            if port.when == When::Agent
                && let Some(agent_port) = self.agent_port
            {
                port.traffic = Traffic::Tcp(agent_port);
            }
            ports.push(port);
        }
        ports
    }

    /// Returns the ports on which a host with these roles listens.
    pub fn ports_on(&self, roles: &Roles) -> Vec<Port> {
        let mut ports = self.ports();
        ports.retain(|port| port.on.includes(roles, self));
        ports
    }

    /// Returns the ports on which a host with `listener_roles` must accept traffic from a host with `client_roles`.
    pub fn ports_between(&self, client_roles: &Roles, listener_roles: &Roles) -> Vec<Port> {
        let mut ports = self.ports_on(listener_roles);
        ports.retain(|port| port.from.includes(client_roles, self));
        ports
    }

    fn satisfies(&self, condition: When) -> bool {
        match condition {
            When::Always => true,
            When::Agent => self.agent_port.is_some(),
            When::StackedEtcd => self.etcd_mode == EtcdMode::Stacked,
            When::KubeProxy => self.kube_proxy,
            When::CalicoBgp => self.cni.name.is_calico() && self.cni.encapsulation != Encapsulation::Vxlan,
            When::Plugin(name) => self.uses_plugin(name),
            When::Tunnel(name, encapsulation) => self.uses_tunnel(name, encapsulation),
            When::TunnelForFamily(name, encapsulation, family) => {
                self.uses_tunnel(name, encapsulation) && self.families.contains(&family)
            }
        }
    }

    /// Whether the cluster uses this CNI plugin. calico-etcd counts as Calico.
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

impl Group {
    /// Whether a host with these roles belongs to the group. `SameHost` has no members, since it is not about roles.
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
}

impl Port {
    /// Returns the IP families in which this port must be reachable.
    ///
    /// Ports that carry pod traffic are needed in every family. Other servers are only contacted at their primary
    /// address.
    pub fn families(&self, layout: &Layout) -> Vec<Family> {
        if let When::TunnelForFamily(_, _, family) = self.when {
            return vec![family];
        }

        let mut families = layout.families.clone();
        let carries_pod_traffic = self.on == Group::Nodes && matches!(self.from, Group::Nodes | Group::NodesAndClients);
        if matches!(self.traffic, Traffic::IpProtocol(_)) {
            // The table's only such row is IP-in-IP, which works over IPv4 alone.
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
        let layout = Layout {
            etcd_mode,
            cni: cni.into(),
            families: vec![Family::V4],
            kube_proxy: true,
            agent_port: None,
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
