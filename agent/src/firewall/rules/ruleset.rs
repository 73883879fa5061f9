//! Tables, chains and rules: the one form, modelled on nftables, into which the rules of every firewall are parsed.

use std::collections::HashMap;

use joinwright_model::net::Family;
pub use joinwright_model::ports::{TCP, UDP};
use serde::{Deserialize, Serialize};

use super::condition::{Condition, Expression, PacketField};
use super::ranges::Ranges;

/// All of a host's firewall rules: either those in the kernel, or those that the next boot will load.
#[derive(Debug, Clone, Default)]
pub struct Ruleset {
    pub tables: Vec<Table>,
}

impl Ruleset {
    /// Every rule of every chain of every table.
    pub fn all_rules(&self) -> impl Iterator<Item = &Rule> {
        self.tables.iter().flat_map(Table::all_rules)
    }
}

/// The program that reads and writes a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    Nftables,
    IptablesNft,
    IptablesLegacy,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nftables => "nftables",
            Self::IptablesNft => "iptables-nft",
            Self::IptablesLegacy => "iptables-legacy",
        }
    }
}

/// Where a table was read from. Only a table from the kernel is live; the others are what the next boot will load.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TableOrigin {
    Kernel,
    /// The path of a file that a systemd unit loads at boot.
    File(String),
    UfwFiles,
    FirewalldFiles,
}

/// A table of nftables or iptables.
#[derive(Debug, Clone)]
pub struct Table {
    pub backend: Backend,
    pub origin: TableOrigin,
    /// The table's family, as nft names it: `ip`, `ip6`, `inet`, `netdev` or `bridge`.
    pub family: String,
    pub name: String,
    /// Whether the table has nftables' flag `owner`, with which only the process that created it may change it.
    pub is_owned_by_process: bool,
    pub chains: Vec<Chain>,
    /// How many iptables rules are left out of `chains` because they are in kube-proxy's per-Service chains.
    pub omitted_rule_count: usize,
    /// The index in `chains` for each chain's name.
    chain_indexes: HashMap<String, usize>,
}

impl Table {
    /// A table without chains.
    pub fn new(backend: Backend, origin: TableOrigin, family: &str, name: &str) -> Self {
        Self {
            backend,
            origin,
            family: family.to_owned(),
            name: name.to_owned(),
            is_owned_by_process: false,
            chains: Vec::new(),
            omitted_rule_count: 0,
            chain_indexes: HashMap::new(),
        }
    }

    /// The index in `chains` of the chain with this name.
    pub fn chain_index(&self, name: &str) -> Option<usize> {
        self.chain_indexes.get(name).copied()
    }

    /// Adds an empty chain with this name unless the table has one. Returns its index in `chains`.
    pub fn ensure_chain(&mut self, name: &str) -> usize {
        if let Some(index) = self.chain_index(name) {
            return index;
        }
        let index = self.chains.len();
        self.chain_indexes.insert(name.to_owned(), index);
        self.chains.push(Chain {
            name: name.to_owned(),
            ..Chain::default()
        });
        index
    }

    /// Whether packets of `family` pass through this table.
    pub fn handles_family(&self, family: Family) -> bool {
        match self.family.as_str() {
            "ip" => family == Family::V4,
            "ip6" => family == Family::V6,
            other => other != "arp",
        }
    }

    /// Every rule of every chain.
    pub fn all_rules(&self) -> impl Iterator<Item = &Rule> {
        self.chains.iter().flat_map(|chain| &chain.rules)
    }
}

/// A named list of rules.
#[derive(Debug, Clone, Default)]
pub struct Chain {
    pub name: String,
    /// `None` for a regular chain, which packets only enter by a jump or a goto.
    pub base: Option<BaseChain>,
    pub rules: Vec<Rule>,
}

/// The settings of a base chain, which is one that the kernel runs from a hook.
#[derive(Debug, Clone)]
pub struct BaseChain {
    pub hook: Hook,
    /// The chain with the lowest priority runs first on its hook.
    pub priority: i64,
    pub is_nat: bool,
    /// Whether the policy is to drop, not to accept.
    pub policy_drops: bool,
    /// The names or patterns of the devices that an ingress or egress chain is attached to.
    pub devices: Vec<String>,
}

/// A netfilter hook.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Ingress,
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
    Egress,
}

impl Hook {
    /// Parses nft's name for a hook.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "ingress" => Some(Self::Ingress),
            "prerouting" => Some(Self::Prerouting),
            "input" => Some(Self::Input),
            "forward" => Some(Self::Forward),
            "output" => Some(Self::Output),
            "postrouting" => Some(Self::Postrouting),
            "egress" => Some(Self::Egress),
            _ => None,
        }
    }
}

/// One rule of a chain.
#[derive(Debug, Clone, Default)]
pub struct Rule {
    /// The rule in a form that its author would recognise.
    pub text: String,
    /// The number by which nft identifies the rule.
    pub handle: Option<u64>,
    pub comment: Option<String>,
    /// What the rule does, in order. Counters and logging are left out.
    pub statements: Vec<Statement>,
    /// Whether joinwright's `apply` command added the rule.
    pub added_by_joinwright: bool,
}

impl Rule {
    /// The conditions at the start of the rule, before its first statement of another kind.
    pub fn conditions(&self) -> impl Iterator<Item = &Condition> + Clone {
        self.statements.iter().map_while(|statement| match statement {
            Statement::Match(condition) => Some(condition),
            _ => None,
        })
    }

    /// The statements that follow `conditions`.
    pub fn statements_after_conditions(&self) -> &[Statement] {
        &self.statements[self.conditions().count()..]
    }

    /// The rule's action, if the rule consists of nothing but conditions and that action.
    pub fn sole_action(&self) -> Option<Action> {
        match self.statements_after_conditions() {
            [Statement::Verdict(action)] => Some(*action),
            _ => None,
        }
    }

    /// Whether the rule leaves every packet as it is, as one that only counts or logs does.
    pub fn has_no_effect(&self) -> bool {
        self.statements_after_conditions().is_empty()
    }

    /// The rule's text without the values of its counters, which keep changing.
    pub fn text_without_counters(&self) -> String {
        let mut kept = Vec::new();
        let mut previous = "";
        for word in self.text.split(' ') {
            if previous != "packets" && previous != "bytes" {
                kept.push(word);
            }
            previous = word;
        }
        kept.join(" ")
    }

    /// The values that the rule's conditions list for `field`. Negated conditions are left out.
    pub fn listed_values(&self, field: PacketField) -> Ranges {
        let mut spans = Vec::new();
        let mut pending: Vec<_> = self.conditions().collect();
        while let Some(condition) = pending.pop() {
            match condition {
                Condition::In(Expression::Field(tested), values) if *tested == field => spans.extend(values.spans()),
                Condition::All(parts) | Condition::Any(parts) => pending.extend(parts),
                _ => {}
            }
        }
        spans.into_iter().collect()
    }
}

/// One part of a rule.
#[derive(Debug, Clone)]
pub enum Statement {
    /// The rest of the rule applies only to the packets that match.
    Match(Condition),
    SetMark(Expression),
    SetConnectionMark(Expression),
    /// Exempts the packet from connection tracking.
    NoTrack,
    Verdict(Action),
    /// Takes the action of the first entry that matches. The rule ends here, even for a packet that matches none.
    VerdictMap(Vec<(Condition, Action)>),
}

/// What a rule does with a packet in the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Accept,
    Stop(StopReason),
    /// Runs the chain with this index in the same table, and then the next rule.
    Jump(usize),
    /// Runs the chain with this index in the same table, in place of the rest of the current chain.
    Goto(usize),
    Return,
    Continue,
}

/// Why a packet does not go on to its destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopReason {
    Dropped,
    Rejected,
    /// The packet is sent to another address, as by DNAT, or to something whose decision the rules do not show, as by
    /// NFQUEUE.
    Diverted,
}
