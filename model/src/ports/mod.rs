//! The ports that a cluster uses. Firewall rules, connectivity probes and docs/ports.md all come from one table.

/// Which rows apply to a given cluster, and which hosts they concern.
mod layout;
/// The rows of the table.
mod table;
/// A port, a range of ports or an IP protocol.
mod traffic;

pub use layout::PortLayout;
pub use table::{ClusterPort, HostGroup, PORT_TABLE, PortCondition};
pub use traffic::{TCP, Traffic, UDP};

pub use crate::port_numbers::{
    API_SERVER, BGP, DEFAULT_AGENT_PORT, DEFAULT_METRICS_PORT, ETCD_CLIENT, ETCD_PEER, KUBELET, NODE_PORTS,
};

string_enum! {
    /// The cluster file's `firewall.mode`.
    pub enum FirewallMode("firewall mode") {
        /// `apply` opens the ports that the cluster needs.
        Open = "open",
        /// The agent only checks the firewall, and leaves changes to the administrator.
        Check = "check",
    }
}
