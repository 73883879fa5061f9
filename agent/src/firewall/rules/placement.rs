//! Where a rule of joinwright's is: its firewall, chain and position, and whether it is live (in the kernel) or saved
//! for the next boot. These types are stored on hosts, in the record of added rules and in the logs that `rollback`
//! reads.

use std::fmt;

use joinwright_model::net::Family;
use serde::{Deserialize, Serialize};

use super::flow::Direction;
use super::ruleset::Backend;
use super::traffic_rule::TrafficRule;

/// Where a rule of joinwright's is among the administrator's rules.
///
/// Later is safer, because the administrator's bans (rules that drop packets by the other host's address) only stay in
/// force if they come first.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RulePosition {
    /// The rule was put first without checking the bans. `apply` looks for a better position for it.
    #[default]
    #[serde(rename = "unchecked")]
    FirstWithoutBanCheck,
    First,
    /// Just before the rule with this text.
    Before(String),
    Last,
}

/// The part of a firewall that holds a rule of joinwright's.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "manager", rename_all = "camelCase")]
pub enum RuleLocation {
    Firewalld {
        zone: String,
        /// Whether the rule is in the permanent configuration, not the runtime one.
        permanent: bool,
        #[serde(default)]
        position: RulePosition,
    },
    /// A rule of ufw's is both live and saved.
    Ufw {
        #[serde(default)]
        position: RulePosition,
    },
    Nftables {
        family: String,
        table: String,
        chain: String,
        /// The file in which the rule is saved for the next boot. `None` for a live rule.
        file: Option<String>,
        #[serde(default)]
        position: RulePosition,
    },
    Iptables {
        backend: Backend,
        family: Family,
        table: String,
        chain: String,
        /// The file in which the rule is saved for the next boot. `None` for a live rule.
        file: Option<String>,
        #[serde(default)]
        position: RulePosition,
    },
}

/// A rule of joinwright's, and where it is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PlacedRule {
    #[serde(rename = "site")]
    pub location: RuleLocation,
    #[serde(rename = "opening")]
    pub rule: TrafficRule,
}

impl PlacedRule {
    /// The live rule that this saved rule becomes after a boot or a reload. `None` if this rule is already live.
    ///
    /// It is also `None` for a forwarding rule in firewalld. Such a rule is a source address of a zone, which cannot be
    /// marked as joinwright's, so the live source may be the administrator's.
    pub fn live_copy(&self) -> Option<Self> {
        let mut copy = self.clone();
        match &mut copy.location {
            RuleLocation::Nftables { file, .. } | RuleLocation::Iptables { file, .. } => *file = None,
            RuleLocation::Firewalld { permanent, .. } if self.rule.direction != Direction::Forward => {
                *permanent = false
            }
            RuleLocation::Firewalld { .. } | RuleLocation::Ufw { .. } => {}
        }
        if copy == *self { None } else { Some(copy) }
    }

    /// The saved rule that this live rule becomes if the output of `iptables-save` or `nft list ruleset` is written to
    /// `path`. `None` unless this is a live nftables or iptables rule.
    pub fn saved_copy(&self, path: &str) -> Option<Self> {
        let mut copy = self.clone();
        match &mut copy.location {
            RuleLocation::Nftables { file, .. } | RuleLocation::Iptables { file, .. } if file.is_none() => {
                *file = Some(path.to_owned());
                Some(copy)
            }
            _ => None,
        }
    }

    /// This rule without its position, for use as a key. The firewall cannot tell two rules with the same key apart, so
    /// adding one of them moves the other.
    pub fn without_position(&self) -> Self {
        let mut rule = self.clone();
        // The default position stands for any position.
        match &mut rule.location {
            // A rich rule's priority is part of its text, so firewalld can tell the last position from the first.
            RuleLocation::Firewalld {
                position: RulePosition::Last,
                ..
            } => {}
            RuleLocation::Firewalld { position, .. }
            | RuleLocation::Ufw { position }
            | RuleLocation::Nftables { position, .. }
            | RuleLocation::Iptables { position, .. } => *position = RulePosition::default(),
        }
        rule
    }
}

impl RuleLocation {
    /// The nftables or iptables file in which the rule is saved.
    pub fn file(&self) -> Option<&str> {
        match self {
            Self::Nftables { file, .. } | Self::Iptables { file, .. } => file.as_deref(),
            Self::Firewalld { .. } | Self::Ufw { .. } => None,
        }
    }

    /// Whether the rule is saved in an nftables or iptables file.
    pub fn is_in_file(&self) -> bool {
        self.file().is_some()
    }

    /// Whether the rule only takes effect at the next boot.
    pub fn is_for_boot(&self) -> bool {
        self.is_in_file() || matches!(self, Self::Firewalld { permanent: true, .. })
    }

    pub fn position(&self) -> &RulePosition {
        match self {
            Self::Firewalld { position, .. }
            | Self::Ufw { position }
            | Self::Nftables { position, .. }
            | Self::Iptables { position, .. } => position,
        }
    }
}

impl fmt::Display for RuleLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = self.file() {
            write!(formatter, "{file}, for ")?;
        }
        match self {
            Self::Firewalld { zone, permanent, .. } => {
                let configuration = if *permanent { "permanent" } else { "runtime" };
                write!(formatter, "firewalld's {configuration} zone {zone}")
            }
            Self::Ufw { .. } => write!(formatter, "ufw"),
            Self::Nftables {
                family, table, chain, ..
            } => write!(formatter, "nftables table {family} {table}, chain {chain}"),
            Self::Iptables {
                backend, table, chain, ..
            } => write!(formatter, "{} table {table}, chain {chain}", backend.name()),
        }
    }
}
