//! The one form into which every firewall's rules are read.

use std::collections::HashMap;
use std::sync::Arc;

use joinwright_model::net::Family;
pub use joinwright_model::ports::{TCP, UDP};
use serde::{Deserialize, Serialize};

use super::ranges::Ranges;

#[derive(Debug, Clone, Default)]
pub struct Ruleset {
    pub tables: Vec<Table>,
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

/// Where a table was read from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Kernel,
    /// A file that a unit loads at boot.
    File(String),
    UfwFiles,
    FirewalldFiles,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub backend: Backend,
    pub origin: Origin,
    /// In nft's words: ip, ip6, inet, netdev or bridge.
    pub family: String,
    pub name: String,
    /// Only the process that made it may change it.
    pub is_owned: bool,
    pub chains: Vec<Chain>,
    /// How many of iptables' rules are left out, as `kube_proxy` explains.
    pub unread: usize,
    positions: HashMap<String, usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Chain {
    pub name: String,
    pub base: Option<Base>,
    pub rules: Vec<Rule>,
}

/// What makes the kernel run a chain.
#[derive(Debug, Clone)]
pub struct Base {
    pub hook: Hook,
    pub priority: i64,
    pub is_nat: bool,
    pub drops: bool,
    /// For ingress and egress.
    pub devices: Vec<String>,
}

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

#[derive(Debug, Clone, Default)]
pub struct Rule {
    /// As its author would recognise it.
    pub text: String,
    /// nft's handle.
    pub handle: Option<u64>,
    pub comment: Option<String>,
    pub steps: Vec<Step>,
    /// `apply` added it.
    pub is_ours: bool,
}

#[derive(Debug, Clone)]
pub enum Step {
    /// The rule goes on only for packets that pass.
    Test(Test),
    SetMark(Value),
    SetConnectionMark(Value),
    Untrack,
    Do(Action),
    /// A verdict map. The rule ends here, also for a packet that no arm takes.
    Choose(Vec<(Test, Action)>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Accept,
    End(Fate),
    Jump(usize),
    Goto(usize),
    Return,
    Continue,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Dropped,
    Rejected,
    /// Sent to another address, or handed to something whose answer we cannot know.
    Diverted,
}

#[derive(Debug, Clone)]
pub enum Test {
    Always(bool),
    /// It depends on something that the rules do not show, such as a rate or a user.
    Unknown,
    Not(Box<Test>),
    All(Vec<Test>),
    Any(Vec<Test>),
    In(Value, Arc<Ranges>),
    /// A name, or with `is_prefix` the start of one.
    Interface {
        side: Side,
        name: String,
        is_prefix: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    In,
    Out,
}

#[derive(Debug, Clone)]
pub enum Value {
    Of(Key),
    Number(u128),
    Bits(fn(u128, u128) -> u128, Box<[Value; 2]>),
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    /// 4 or 6.
    Version,
    Protocol,
    Source,
    Destination,
    SourcePort,
    DestinationPort,
    TcpFlags,
    /// `LOCAL` or `UNICAST`.
    SourceType,
    DestinationType,
    Mark,
    /// One of the bits in `state`.
    State,
    /// These need a tracked connection.
    ConnectionMark,
    IsTranslated,
    IsReply,
    Client,
    Server,
    ServerPort,
}

pub const ICMP: u128 = 1;

pub const UNICAST: u128 = 1;
pub const LOCAL: u128 = 2;

/// The kernel's bits for a connection's state.
pub mod state {
    pub const INVALID: u128 = 1;
    pub const ESTABLISHED: u128 = 2;
    pub const RELATED: u128 = 4;
    pub const NEW: u128 = 8;
    pub const UNTRACKED: u128 = 64;
}

impl Table {
    pub fn new(backend: Backend, origin: Origin, family: &str, name: &str) -> Self {
        let (family, name) = (family.to_owned(), name.to_owned());
        Self {
            backend,
            origin,
            family,
            name,
            is_owned: false,
            chains: Vec::new(),
            unread: 0,
            positions: HashMap::new(),
        }
    }

    pub fn position(&self, chain: &str) -> Option<usize> {
        self.positions.get(chain).copied()
    }

    /// The position of the chain of this name, which is added if it is new.
    pub fn declare(&mut self, chain: &str) -> usize {
        self.position(chain).unwrap_or_else(|| {
            self.positions.insert(chain.to_owned(), self.chains.len());
            self.chains.push(Chain {
                name: chain.to_owned(),
                ..Chain::default()
            });
            self.chains.len() - 1
        })
    }

    pub fn sees(&self, family: Family) -> bool {
        match self.family.as_str() {
            "ip" => family == Family::V4,
            "ip6" => family == Family::V6,
            other => other != "arp",
        }
    }
}

impl Rule {
    /// The tests that come before anything that it does.
    pub fn tests(&self) -> impl Iterator<Item = &Test> + Clone {
        self.steps
            .iter()
            .map_while(|step| if let Step::Test(test) = step { Some(test) } else { None })
    }

    /// Its action, if it has nothing but tests before that.
    pub fn plain_action(&self) -> Option<Action> {
        if let [Step::Do(action)] = self.steps[self.tests().count()..] {
            Some(action)
        } else {
            None
        }
    }

    /// Whether it only counts or logs.
    pub fn does_nothing(&self) -> bool {
        self.tests().count() == self.steps.len()
    }

    /// Its text without the counters' values, which change.
    pub fn stable_text(&self) -> String {
        let mut previous = "";
        let words = self.text.split(' ');
        let stable = words.filter(|word| !["packets", "bytes"].contains(&std::mem::replace(&mut previous, *word)));
        stable.collect::<Vec<_>>().join(" ")
    }

    /// The values that its tests list for a key. Negated tests are left out.
    pub fn listed(&self, key: Key) -> Ranges {
        let mut spans = Vec::new();
        let mut tests: Vec<_> = self.tests().collect();
        while let Some(test) = tests.pop() {
            match test {
                Test::In(Value::Of(tested), values) if *tested == key => spans.extend(values.spans()),
                Test::All(parts) | Test::Any(parts) => tests.extend(parts),
                _ => {}
            }
        }
        spans.into_iter().collect()
    }
}

impl Hook {
    /// From nft's name for it, or the name of iptables' chain.
    pub fn named(name: &str) -> Option<Self> {
        let all = [
            Self::Ingress,
            Self::Prerouting,
            Self::Input,
            Self::Forward,
            Self::Output,
            Self::Postrouting,
            Self::Egress,
        ];
        all.into_iter()
            .find(|hook| format!("{hook:?}").eq_ignore_ascii_case(name))
    }
}

impl Value {
    pub fn bits(operation: fn(u128, u128) -> u128, left: Self, right: Self) -> Self {
        Self::Bits(operation, Box::new([left, right]))
    }

    pub fn masked(self, mask: u128) -> Self {
        Self::bits(|value, mask| value & mask, self, Self::Number(mask))
    }

    pub fn is(self, number: u128) -> Test {
        Test::In(self, Arc::new(Ranges::one(number)))
    }

    pub fn has_any_bit_of(self, mask: u128) -> Test {
        self.masked(mask).is(0).negated(true)
    }
}

impl Key {
    pub fn is(self, number: impl Into<u128>) -> Test {
        Value::Of(self).is(number.into())
    }

    pub fn within(self, ranges: Ranges) -> Test {
        Test::In(Value::Of(self), Arc::new(ranges))
    }
}

impl Test {
    pub fn negated(self, negate: bool) -> Self {
        if negate { Self::Not(Box::new(self)) } else { self }
    }

    pub fn family(family: Family) -> Self {
        Key::Version.is(if family == Family::V4 { 4_u8 } else { 6 })
    }

    pub fn is_tracked() -> Self {
        Value::Of(Key::State).has_any_bit_of(state::NEW | state::ESTABLISHED)
    }

    /// `wildcard` ends a pattern that stands for every name which starts so.
    pub fn interface(side: Side, pattern: &str, wildcard: char) -> Self {
        let prefix = pattern.strip_suffix(wildcard);
        Self::Interface {
            side,
            name: prefix.unwrap_or(pattern).to_owned(),
            is_prefix: prefix.is_some(),
        }
    }
}
