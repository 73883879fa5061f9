//! Renders keepalived's files, with which the control planes keep the virtual address on one whose API server is ready.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use joinwright_model::join;
use joinwright_model::net::HasFamily;
use joinwright_model::paths::{KEEPALIVED_CONF, KEEPALIVED_DROP_IN, KEEPALIVED_SCRIPT};
use joinwright_model::plan::Plan;
use joinwright_model::ports::API_SERVER;

use crate::host::files;
use crate::host::network::links::Links;

pub const UNIT: &str = "keepalived.service";
/// The programs that holding the address needs.
pub const PROGRAMS: [&str; 2] = ["keepalived", "curl"];
/// How long keepalived may take to notice that the API server is ready: the script's interval and its time limit.
pub const LONGEST_SCRIPT_DELAY: Duration = Duration::from_secs(5);
/// The line by which joinwright recognises its own keepalived.conf.
const HEADER: &str = "# Written by joinwright-agent, for kubernetes.virtualIP in the cluster file.";

/// The priority of the control plane whose name sorts first.
const FIRST_PRIORITY: usize = 200;
/// A lower priority waits longer before it takes over. This step keeps two from doing so at the same moment.
const PRIORITY_STEP: usize = 5;

/// This host's part in holding the virtual address.
#[derive(Debug, Clone)]
pub struct VrrpInstance {
    pub virtual_ip: IpAddr,
    /// The node's address in the same IP family, with the prefix length that it has on the interface.
    pub own_address: IpNet,
    pub interface: String,
    /// The other control planes' names and addresses.
    pub peers: Vec<(String, IpAddr)>,
    priority: usize,
}

impl VrrpInstance {
    /// Returns `None` unless the node is a control plane of a cluster with a virtual address.
    pub fn new(plan: &Plan, links: &Links) -> Result<Option<Self>> {
        let Some(virtual_ip) = plan.own_virtual_ip() else {
            return Ok(None);
        };
        let family = virtual_ip.family();
        let address = plan.node.addresses.get(family);
        let assigned = address
            .and_then(|address| links.find_address(address))
            .with_context(|| format!("this host does not have its {family} address, which keepalived needs"))?;
        let interface = assigned.interface.clone();
        ensure!(
            interface
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)),
            "keepalived's config cannot name the interface {interface:?}"
        );

        let control_planes = plan.control_planes();
        let position = control_planes.iter().position(|node| node.name == plan.node.name);
        let others = control_planes.iter().filter(|node| node.name != plan.node.name);
        Ok(Some(Self {
            virtual_ip,
            own_address: assigned.net,
            interface,
            peers: others
                .filter_map(|node| Some((node.name.to_string(), node.addresses.get(family)?)))
                .collect(),
            priority: FIRST_PRIORITY.saturating_sub(PRIORITY_STEP * position.unwrap_or_default()),
        }))
    }

    /// Returns the path and the content of each file.
    pub fn files(&self) -> [(&'static str, String); 3] {
        [
            (KEEPALIVED_SCRIPT, self.script()),
            (KEEPALIVED_DROP_IN, self.drop_in()),
            (KEEPALIVED_CONF, self.config()),
        ]
    }

    fn config(&self) -> String {
        let Self {
            virtual_ip,
            interface,
            priority,
            ..
        } = self;
        let own_address = self.own_address.addr();
        let last_byte = match virtual_ip {
            IpAddr::V4(address) => address.octets()[3],
            IpAddr::V6(address) => address.octets()[15],
        };
        let router_id = last_byte.max(1);
        // Without a peer, keepalived would multicast to the whole subnet. So a lone control plane sends to itself.
        let mut peers: Vec<_> = self.peers.iter().map(|(_, address)| *address).collect();
        if peers.is_empty() {
            peers.push(*virtual_ip);
        }
        let peers = join(peers, "\n    ");

        format!(
            r#"{HEADER}
global_defs {{
  enable_script_security
  script_user nobody
}}

# Three failures in a row outlast an election in etcd, during which no API server is ready.
vrrp_script api_server_is_ready {{
  script "{KEEPALIVED_SCRIPT}"
  interval 2
  timeout 4
  fall 3
  rise 1
  init_fail
}}

# The address stays where it is until its holder fails, because each move breaks the clients' connections.
vrrp_instance kubernetes_api {{
  version 3
  state BACKUP
  nopreempt
  interface {interface}
  virtual_router_id {router_id}
  priority {priority}
  advert_int 1
  unicast_src_ip {own_address}
  unicast_peer {{
    {peers}
  }}
  virtual_ipaddress {{
    {virtual_ip}
  }}
  track_script {{
    api_server_is_ready
  }}
}}
"#
        )
    }

    /// Asks as kubeadm's readiness probe does. So the address depends neither on a certificate nor on the agent.
    fn script(&self) -> String {
        let server = SocketAddr::new(self.own_address.addr(), API_SERVER);
        format!(
            "#!/bin/sh\n{HEADER}\nexec curl --disable --silent --fail --insecure --globoff --noproxy '*' --max-time 3 \
             --output /dev/null 'https://{server}/readyz'\n"
        )
    }

    fn drop_in(&self) -> String {
        format!(
            "{HEADER}\n[Unit]\nStartLimitIntervalSec=0\n\n[Service]\nRestart=always\nRestartSec=2s\n\
             # After a crash, the address would stay here while another control plane takes it too.\n\
             ExecStopPost=-ip address flush dev {} to {}\n",
            self.interface,
            IpNet::from(self.virtual_ip)
        )
    }
}

/// Who wrote a keepalived.conf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConfigAuthor {
    /// It is missing or empty.
    Nobody,
    Joinwright,
    SomeoneElse,
}

impl ConfigAuthor {
    /// `content` is `None` if the file is missing.
    pub fn of(content: Option<&[u8]>) -> Self {
        match content.unwrap_or_default().trim_ascii() {
            [] => Self::Nobody,
            content if content.starts_with(HEADER.as_bytes()) => Self::Joinwright,
            _ => Self::SomeoneElse,
        }
    }

    /// Reads this host's keepalived.conf.
    pub fn read() -> Result<Self> {
        let file = files::read_text(KEEPALIVED_CONF)?;
        Ok(Self::of(file.as_ref().map(|file| file.text.as_bytes())))
    }
}
