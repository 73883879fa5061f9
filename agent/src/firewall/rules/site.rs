//! The places in which our rules stand.

use std::fmt;

use joinwright_model::net::Family;
use serde::{Deserialize, Serialize};

use super::flow::Direction;
use super::opening::Opening;
use super::ruleset::Backend;

/// Where a rule stands among the owner's. The later it stands, the more of their bans come first.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Position {
    /// Not chosen with the owner's bans in mind. Such a rule stands first, and `apply` moves it.
    #[default]
    Unchecked,
    First,
    /// Just before the rule with this text.
    Before(String),
    Last,
}

/// Stored in the ledger and the undo logs. With a `file` the rule is for the next boot; without, it is live.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "manager", rename_all = "camelCase")]
pub enum Site {
    Firewalld {
        zone: String,
        permanent: bool,
        #[serde(default)]
        position: Position,
    },
    /// Both live and saved.
    Ufw {
        #[serde(default)]
        position: Position,
    },
    Nftables {
        family: String,
        table: String,
        chain: String,
        file: Option<String>,
        #[serde(default)]
        position: Position,
    },
    Iptables {
        backend: Backend,
        family: Family,
        table: String,
        chain: String,
        file: Option<String>,
        #[serde(default)]
        position: Position,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Placed {
    pub site: Site,
    pub opening: Opening,
}

impl Placed {
    /// What a boot or a reload has made of a saved rule. A source in a zone bears no mark of ours, and may be the user's.
    pub fn live_twin(&self) -> Option<Self> {
        let mut twin = self.clone();
        match &mut twin.site {
            Site::Nftables { file, .. } | Site::Iptables { file, .. } => *file = None,
            Site::Firewalld { permanent, .. } if self.opening.way != Direction::Forward => *permanent = false,
            Site::Firewalld { .. } | Site::Ufw { .. } => {}
        }
        (twin != *self).then_some(twin)
    }

    /// What `iptables-save` or `nft list ruleset` has made of a live rule, in the file at `path`.
    pub fn saved_twin(&self, path: &str) -> Option<Self> {
        let mut twin = self.clone();
        match &mut twin.site {
            Site::Nftables { file: file @ None, .. } | Site::Iptables { file: file @ None, .. } => {
                *file = Some(path.to_owned())
            }
            _ => return None,
        }
        Some(twin)
    }

    /// Equal for rules that the firewall cannot tell apart, so that adding one of them moves the other.
    pub fn identity(&self) -> Self {
        let mut identity = self.clone();
        match &mut identity.site {
            // A rich rule's priority is part of its text.
            Site::Firewalld {
                position: Position::Last,
                ..
            } => {}
            Site::Firewalld { position, .. }
            | Site::Ufw { position }
            | Site::Nftables { position, .. }
            | Site::Iptables { position, .. } => *position = Position::Unchecked,
        }
        identity
    }
}

impl Site {
    pub fn file(&self) -> Option<&str> {
        match self {
            Self::Nftables { file, .. } | Self::Iptables { file, .. } => file.as_deref(),
            Self::Firewalld { .. } | Self::Ufw { .. } => None,
        }
    }

    pub fn is_file(&self) -> bool {
        self.file().is_some()
    }

    /// Whether its rules only take effect at the next boot.
    pub fn is_for_boot(&self) -> bool {
        self.is_file() || matches!(self, Self::Firewalld { permanent: true, .. })
    }

    pub fn position(&self) -> &Position {
        match self {
            Self::Firewalld { position, .. }
            | Self::Ufw { position }
            | Self::Nftables { position, .. }
            | Self::Iptables { position, .. } => position,
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = self.file() {
            write!(formatter, "{file}, for ")?;
        }
        match self {
            Self::Firewalld { zone, permanent, .. } => {
                write!(
                    formatter,
                    "firewalld's {} zone {zone}",
                    if *permanent { "permanent" } else { "runtime" }
                )
            }
            Self::Ufw { .. } => write!(formatter, "ufw"),
            Self::Nftables {
                family, table, chain, ..
            } => {
                write!(formatter, "nftables table {family} {table}, chain {chain}")
            }
            Self::Iptables {
                backend, table, chain, ..
            } => {
                write!(formatter, "{} table {table}, chain {chain}", backend.name())
            }
        }
    }
}
