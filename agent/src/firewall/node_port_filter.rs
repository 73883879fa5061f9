//! The nftables table that keeps NodePorts as closed as the firewall's input rules say.
//!
//! kube-proxy rewrites a NodePort's packets before they reach those rules, and firewalld and ufw then forward them from
//! anyone. This table runs before kube-proxy's, and drops only what the input rules would have dropped.

use joinwright_model::join;
use joinwright_model::net::Family;
use joinwright_model::ports::TCP;

use super::rules::budget::{RulesetTooComplex, StepBudget};
use super::rules::flow::{CLIENT_ADDRESS_FIELD, Flow, SERVER_PORT_FIELD};
use super::rules::packet_set::PacketSet;
use super::rules::ranges::Ranges;
use super::rules::ruleset::{Hook, Ruleset};
use crate::firewall::evaluate::flow_result::all_blocked_packets;

/// The table's name. It is left out of every `Ruleset`, because it follows from the other tables.
pub const TABLE: &str = "joinwright_node_ports";
pub const RULES_FILE: &str = "/etc/joinwright/nftables/node-ports.nft";
pub const UNIT: &str = "joinwright-node-ports.service";
pub const UNIT_FILE: &str = "/etc/systemd/system/joinwright-node-ports.service";
/// The link that `systemctl enable` would create.
pub const ENABLE_LINK: &str = "/etc/systemd/system/multi-user.target.wants/joinwright-node-ports.service";

const HEADER: &str = "# Written by `joinwright-agent apply`, from the host's firewall rules and the cluster file.";
/// After connection tracking, and before any destination NAT.
const PRIORITY: i32 = -110;

/// Drops the connections to some NodePorts, except from `allowed`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FilterRule {
    pub interface: String,
    pub family: Family,
    protocol: u8,
    ports: (u128, u128),
    pub allowed: Ranges,
}

/// Returns the rules for `flow`, which has the connections from every address to the NodePorts, through one interface.
///
/// `ruleset` must have only the administrator's rules. `also_allowed` has the connections that `apply` opens.
pub fn rules_for(
    ruleset: &Ruleset,
    flow: &Flow,
    also_allowed: &PacketSet,
) -> Result<Vec<FilterRule>, RulesetTooComplex> {
    let budget = &StepBudget::default();
    let mut blocked = ruleset.evaluate(flow, budget)?.blocked;
    // A rule on an earlier hook applies to NodePorts by itself.
    blocked.retain(|blocked| {
        let base_chain = &ruleset.tables[blocked.blocked_by.table].chains[blocked.base_chain];
        base_chain.base.as_ref().is_some_and(|base| base.hook == Hook::Input)
    });
    let closed = all_blocked_packets(&blocked, budget)?.difference(also_allowed, budget)?;

    // A client counts as let in if it reaches any one of the host's addresses.
    let open = PacketSet::from_ranges(&flow.ranges).difference(&closed, budget)?;

    let everyone = Ranges::all_addresses(flow.family);
    let mut rules: Vec<FilterRule> = Vec::new();
    for (first, last) in closed.uniform_runs(SERVER_PORT_FIELD) {
        let ports = PacketSet::with_field_values(SERVER_PORT_FIELD, &Ranges::between(first, last));
        let allowed = open.intersection(&ports, budget)?.field_values(CLIENT_ADDRESS_FIELD);
        // A port that is open to all but some banned addresses gets no rule. Bans come and go, and the rule would not.
        if everyone.difference(&allowed).size() <= everyone.size() / 2 {
            continue;
        }
        match rules.last_mut() {
            Some(previous) if previous.ports.1 + 1 == first && previous.allowed == allowed => previous.ports.1 = last,
            _ => rules.push(FilterRule {
                interface: flow.client_interface.clone(),
                family: flow.family,
                protocol: flow.protocol,
                ports: (first, last),
                allowed,
            }),
        }
    }
    Ok(rules)
}

impl FilterRule {
    fn to_nft(&self) -> String {
        let (family, header) = if self.family == Family::V4 {
            ("ipv4", "ip")
        } else {
            ("ipv6", "ip6")
        };
        let protocol = if self.protocol == TCP { "tcp" } else { "udp" };
        let (first, last) = self.ports;
        let ports = if first == last {
            first.to_string()
        } else {
            format!("{first}-{last}")
        };
        let clients = if self.allowed.is_empty() {
            format!("meta nfproto {family}")
        } else {
            format!(
                "{header} saddr != {{ {} }}",
                join(self.allowed.subnets(self.family), ", ")
            )
        };
        format!(
            "iifname \"{}\" {protocol} dport {ports} {clients} ct state new fib daddr type local drop",
            self.interface
        )
    }
}

/// Returns the file that replaces the table in one step.
pub fn rules_file(rules: &[FilterRule]) -> String {
    let rules = join(rules.iter().map(FilterRule::to_nft), "\n    ");
    format!(
        "{HEADER}
table inet {TABLE}
delete table inet {TABLE}
table inet {TABLE} {{
  chain prerouting {{
    type filter hook prerouting priority {PRIORITY}; policy accept;
    {rules}
  }}
}}
"
    )
}

/// Returns the unit that loads the table.
pub fn unit_file() -> String {
    format!(
        "{HEADER}
[Unit]
Description=Apply the firewall's input rules to Kubernetes' NodePorts
Before=kubelet.service
# nftables.service usually flushes every table.
After=nftables.service
PartOf=nftables.service
ReloadPropagatedFrom=nftables.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=nft -f {RULES_FILE}
ExecReload=nft -f {RULES_FILE}
ExecStop=-nft delete table inet {TABLE}

[Install]
WantedBy=multi-user.target
"
    )
}
