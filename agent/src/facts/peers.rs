//! The other agents, and what this one tells them of itself.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, stream};
use joinwright_model::names::{NodeName, Roles};
use joinwright_model::plan::{Peer, Plan};
use joinwright_model::ports::Traffic;

use super::firewall::needs::FlowBuilder;
use super::{Fact, FactError, Facts};
use crate::firewall::rules::flow::Direction;
use crate::firewall::rules::ruleset::TCP;
use crate::host::network::https::RequestError;
use crate::host::network::probe::Reach;
use crate::host::{block_on, files};
use crate::peer::protocol::{Block, Hello, Machine, Probe};
use crate::peer::visit::{Greeting, PeerClient, Visit};

/// Every worker proves its own paths to the control planes, so a control plane need not visit them all.
const MOST_WORKERS: usize = 8;
const AT_ONCE: usize = 20;
const ALL_VISITS: Duration = Duration::from_secs(22);

pub struct Meeting {
    pub peer: Peer,
    pub visit: Result<Visit, RequestError>,
}

pub struct Meetings {
    pub others: Vec<Meeting>,
    /// This node's own agent, if one serves. It knows who has checked in here.
    pub own: Option<Greeting>,
}

/// Earlier visits of one `check --wait`. A peer's own `check --wait` may have finished since.
#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<BTreeMap<NodeName, Visit>>>);

impl Memory {
    fn visits(&self) -> std::sync::MutexGuard<'_, BTreeMap<NodeName, Visit>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The peers that serve only while they wait.
    pub fn waiting(&self) -> Vec<String> {
        let visits = self.visits();
        visits
            .iter()
            .filter(|(_, visit)| visit.greeting.welcome.is_waiting)
            .map(|(name, _)| name.to_string())
            .collect()
    }

    fn settle(&self, peer: &Peer, visit: Result<Visit, RequestError>) -> Result<Visit, RequestError> {
        let mut visits = self.visits();
        let earlier = visits
            .get(&peer.name)
            .filter(|earlier| earlier.greeting.welcome.is_waiting)
            .cloned();
        match (visit, earlier) {
            (Err(RequestError::Connection(Reach::Refused) | RequestError::Closed), Some(earlier)) => Ok(earlier),
            (visit, _) => visit.inspect(|visit| drop(visits.insert(peer.name.clone(), visit.clone()))),
        }
    }
}

/// Every control plane and etcd member, and the workers whose names follow this node's.
pub fn partners(plan: &Plan, most_workers: usize) -> Vec<&Peer> {
    let (mut workers, servers): (Vec<_>, Vec<_>) = plan.peers.iter().partition(|peer| peer.roles.only_worker());
    workers.sort_by_key(|peer| peer.name < plan.node.name);
    servers
        .into_iter()
        .chain(workers.into_iter().take(most_workers))
        .collect()
}

/// The age of the first process, and not the kernel's, so that a system container counts as a machine.
fn boot() -> anyhow::Result<(String, u64)> {
    const MS_PER_TICK: u64 = 10;
    let (first, uptime) = (
        files::required("/proc/1/stat")?.text,
        files::required("/proc/uptime")?.text,
    );
    let started: Option<u64> = first
        .rsplit(") ")
        .next()
        .and_then(|fields| fields.split(' ').nth(19)?.parse().ok());
    let uptime: Option<f64> = uptime.split(' ').next().and_then(|seconds| seconds.parse().ok());
    let (started, uptime) = started.zip(uptime).context("cannot tell when this host booted")?;
    let (kernel, network) = (
        files::required("/proc/sys/kernel/random/boot_id")?.text,
        std::fs::read_link("/proc/self/ns/net")?,
    );
    let id = joinwright_common::sha256_hex(format!("{kernel} {started} {}", network.display()).as_bytes());
    Ok((
        id[..32].to_owned(),
        ((uptime * 1000.0) as u64).saturating_sub(started * MS_PER_TICK),
    ))
}

impl Facts {
    pub fn as_machine(&self) -> Fact<Machine> {
        let ((boot, uptime_ms), machine, links) = (boot()?, self.machine()?, self.links()?);
        let interface = self.expected.addresses.first().and_then(|address| links.find(*address));
        Ok(Machine {
            boot,
            uptime_ms,
            host_name: self.host_name()?.live.clone(),
            machine_id: machine.id.clone(),
            product_uuid: machine.product_uuid.clone(),
            mac: interface.and_then(|own| links.macs.get(&own.interface)).cloned(),
        })
    }

    /// What this host's rules do to the traffic between it and one other.
    pub fn blocks(&self, roles: &Roles, addresses: &[IpAddr]) -> Fact<Vec<Block>> {
        let (rules, mut maker, mut blocks) = (
            self.rules_now()?,
            FlowBuilder::new(&self.expected, self.links()?),
            Vec::new(),
        );
        for way in [Direction::In, Direction::Out] {
            maker.between(way, roles, addresses);
        }
        for need in maker.finish() {
            let opening = &need.opening;
            let probe = Probe {
                traffic: Traffic::of(opening.protocol.unwrap_or_default(), opening.ports),
                family: opening.family,
            };
            let is_inbound = opening.way == Direction::In;
            let block = |is_sure, is_until_joined, rule| Block {
                probe,
                is_inbound,
                is_sure,
                is_until_joined,
                rule,
            };
            let calico_runs = rules.tables.iter().any(|table| table.position("cali-INPUT").is_some());
            blocks.extend(match self.obstacles(&need, rules)?.first() {
                Some(obstacle) => Some(block(
                    obstacle.stop.doubt.is_none(),
                    false,
                    rules.describe(&obstacle.stop),
                )),
                None => (calico_runs && is_inbound && opening.protocol != Some(TCP)).then(|| {
                    block(
                        false,
                        true,
                        "dropped by Calico, unless it runs on the sender too".to_owned(),
                    )
                }),
            });
        }
        Ok(blocks)
    }

    /// Whether this node has joined, and cannot tell that `peer` has. A new host's firewall is closed until its `apply`.
    pub fn may_be_new(&self, peer: &Peer) -> bool {
        let is_a_node = || {
            self.node_names()
                .is_ok_and(|names| names.iter().any(|name| name == peer.name.as_str()))
        };
        self.expected.has_joined() && !(self.expected.is_control_plane() && is_a_node())
    }

    pub fn blocks_towards(&self, peer: &Peer) -> Fact<Vec<Block>> {
        self.blocks(&peer.roles, &peer.addresses.iter().collect::<Vec<_>>())
    }
}

pub fn meetings(facts: &Facts) -> Fact<Meetings> {
    // The service reports what is so now, and reuses no visit.
    let is_service = facts.memory.interval.is_some();
    let settle = |peer: &Peer, visit| {
        if is_service {
            visit
        } else {
            facts.memory.peers.settle(peer, visit)
        }
    };
    // From here, since the fact's own deadline has begun too.
    let deadline = tokio::time::Instant::now() + ALL_VISITS;
    facts.may_talk()?;
    let plan = facts.expected.require_plan()?;
    let tls = facts
        .expected
        .agent_tls()
        .map_err(|error| FactError::after("pki", format!("{error:#}")))?;
    let partners = partners(plan, MOST_WORKERS);
    let knows = partners.iter().map(|peer| peer.name.to_string()).collect();
    let hello = Hello {
        machine: facts.as_machine()?,
        is_check: true,
        has_joined: facts.expected.has_joined(),
        knows,
        ..Hello::default()
    };
    let hello_to = |peer| Hello {
        blocks: facts.blocks_towards(peer).unwrap_or_default(),
        ..hello.clone()
    };
    let greetings: Vec<_> = partners.into_iter().map(|peer| (peer, hello_to(peer))).collect();
    Ok(block_on(async {
        let tls = &tls;
        let meet = async |(peer, hello): &(&Peer, Hello)| {
            let visit = tokio::time::timeout_at(deadline, PeerClient { tls, plan, peer }.visit(hello)).await;
            Meeting {
                peer: (*peer).clone(),
                visit: settle(peer, visit.unwrap_or(Err(RequestError::Silent))),
            }
        };
        let own = PeerClient {
            tls,
            plan,
            peer: &plan.node,
        };
        let (others, own) = tokio::join!(
            stream::iter(&greetings).map(meet).buffered(AT_ONCE).collect(),
            own.greet(&hello)
        );
        Meetings {
            others,
            own: own.ok().map(|(_, greeting)| greeting),
        }
    })?)
}
