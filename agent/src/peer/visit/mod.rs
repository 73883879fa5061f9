//! One agent's visit to another: a greeting, then each path between them in each direction.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use joinwright_model::names::Roles;
use joinwright_model::net::HasFamily;
use joinwright_model::plan::{Peer, Plan};
use joinwright_model::ports::{Layout, Traffic};
use serde::Serialize;
use serde::de::DeserializeOwned;
use time::OffsetDateTime;

use super::connection::{Connection, Packets};
use super::protocol::{self, Block, Hello, Probe, Seen, Sent, Trial, Welcome};
use super::tls::Tls;
use super::wire::{self, Watcher};
use crate::host::network::https::RequestError;
use crate::host::network::probe;
use crate::host::network::probe::Reach;

/// Before each further try of a datagram that has not arrived.
const PAUSES_MS: [u64; 5] = [20, 100, 300, 800, 1500];
/// More than two jumbo frames.
const ECHO_BYTES: usize = 20_000;

#[derive(Debug, Clone)]
pub struct Greeting {
    pub welcome: Welcome,
    /// The fingerprint of the other's key.
    pub key: String,
    /// How far the other's clock is ahead, leaving out what the round trip could explain.
    pub clock_lead: time::Duration,
}

#[derive(Debug, Clone)]
pub struct Visit {
    pub greeting: Greeting,
    pub paths: Vec<Path>,
    /// Whether TCP works with full-size packets.
    pub carries_full_tcp: Result<bool, RequestError>,
    /// The other's verdict on its own rules. It is only asked for if a path is blocked.
    pub blocks: Result<Vec<Block>, RequestError>,
}

#[derive(Debug, Clone)]
pub struct Path {
    pub is_outward: bool,
    pub sent: Sent,
    pub state: State,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum State {
    Open,
    /// A reset came back, though the connection never reached the other host's ports.
    Refused,
    Filtered(Reach),
    /// The first packet arrived, and its answer did not.
    RepliesLost,
    /// Only packets up to this size arrived.
    Mtu(u32),
    Untried(String),
}

impl State {
    pub fn is_blocked(&self) -> bool {
        matches!(self, Self::Refused | Self::Filtered(_) | Self::RepliesLost)
    }

    fn of(sent: &Sent, seen: Option<&Seen>) -> Self {
        let arrived = seen
            .zip(sent.source)
            .is_some_and(|(seen, source)| seen.sources.contains(&source));
        match (&sent.reach, seen.map(|seen| (&seen.error, seen.largest))) {
            (Some(Reach::Open), _) => Self::Open,
            (Some(Reach::Failed(why)), _) => Self::Untried(why.clone()),
            (Some(Reach::Refused) | None, _) if arrived => Self::Open,
            (Some(_), _) if arrived => Self::RepliesLost,
            (Some(reach), _) if *reach != Reach::Refused => Self::Filtered(reach.clone()),
            (_, None) => Self::Untried("the other end did not watch for it".to_owned()),
            (_, Some((Some(why), _))) => Self::Untried(why.clone()),
            (Some(_), _) => Self::Refused,
            (None, Some((None, 0))) => Self::Filtered(Reach::Filtered),
            (None, Some((None, largest))) if largest < sent.largest => Self::Mtu(largest),
            (None, _) => Self::Open,
        }
    }
}

/// What the port table has from one host to another. A range of ports is left to the rules.
pub fn probes(layout: &Layout, from: &Roles, to: &Roles) -> Vec<Probe> {
    let ports = layout.ports_between(from, to).into_iter();
    let single =
        ports.filter(|port| matches!(port.traffic, Traffic::Tcp(_) | Traffic::Udp(_) | Traffic::IpProtocol(_)));
    single
        .flat_map(|port| {
            port.families(layout).into_iter().map(move |family| Probe {
                traffic: port.traffic,
                family,
            })
        })
        .collect()
}

pub async fn send_all(trial: &Trial, to: &[IpAddr], plan: &Plan) -> Vec<Sent> {
    let send = |probe: &Probe| {
        let address = to.iter().find(|address| address.family() == probe.family)?;
        Some(wire::send(
            *probe,
            [plan.node.addresses.get(probe.family)?, *address],
            &trial.nonce,
            plan.network.cni,
        ))
    };
    join_all(trial.probes.iter().filter_map(send)).await
}

pub struct PeerClient<'a> {
    pub tls: &'a Tls,
    pub plan: &'a Plan,
    pub peer: &'a Peer,
}

impl PeerClient<'_> {
    async fn connect(&self, source: Option<IpAddr>, packets: Packets) -> Result<Connection, RequestError> {
        let address = SocketAddr::new(self.peer.addresses.primary(), self.plan.agent.port);
        let connection = Connection::open(self.tls, source, address, packets).await?;
        if self.plan.revoked_agent_keys.contains(&connection.peer.key) {
            return Err(RequestError::ServerCertificate("it has been revoked".to_owned()));
        }
        if connection.peer.name != self.peer.name.as_str() {
            return Err(RequestError::ServerCertificate(format!(
                "it names {}",
                connection.peer.name
            )));
        }
        Ok(connection)
    }

    /// From the node's address, by which a control plane knows the caller. The kernel might choose another.
    pub async fn call<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T, RequestError> {
        self.connect(Some(self.plan.node.addresses.primary()), Packets::Small)
            .await?
            .call(route, body)
            .await
    }

    pub async fn greet(&self, hello: &Hello) -> Result<(Connection, Greeting), RequestError> {
        let mut connection = self.connect(None, Packets::Small).await?;
        let before = OffsetDateTime::now_utc();
        let welcome: Welcome = connection.call(protocol::HELLO, hello).await?;
        let theirs = OffsetDateTime::UNIX_EPOCH.saturating_add(time::Duration::milliseconds(welcome.unix_time_ms));
        let clock_lead = theirs - theirs.max(before).min(OffsetDateTime::now_utc());
        let key = connection.peer.key.clone();
        Ok((
            connection,
            Greeting {
                welcome,
                key,
                clock_lead,
            },
        ))
    }

    async fn prove(&self, connection: &mut Connection, is_outward: bool) -> Result<Vec<Path>, RequestError> {
        let (own, theirs) = (&self.plan.node.roles, &self.peer.roles);
        let (from, to) = if is_outward { (own, theirs) } else { (theirs, own) };
        let mut trial = Trial {
            nonce: nonce()?,
            probes: probes(&self.plan.layout(), from, to),
        };
        let mut watchers = Vec::new();
        if is_outward {
            connection.call::<()>(protocol::WATCH, &trial).await?;
        } else {
            watchers.extend(trial.probes.iter().map(|probe| Watcher::start(*probe, trial.nonce)));
        }
        let (start, addresses, mut paths) = (
            Instant::now(),
            self.peer.addresses.iter().collect::<Vec<_>>(),
            Vec::<Path>::new(),
        );
        for (round, pause) in [0].into_iter().chain(PAUSES_MS).enumerate() {
            if trial.probes.is_empty() || round > 2 && start.elapsed() > probe::PATIENCE {
                break;
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
            let (sent, seen): (Vec<Sent>, Vec<Seen>) = if is_outward {
                (
                    send_all(&trial, &addresses, self.plan).await,
                    connection.call(protocol::SEEN, &()).await?,
                )
            } else {
                (
                    connection.call(protocol::SEND, &trial).await?,
                    watchers.iter_mut().map(Watcher::seen).collect(),
                )
            };
            paths.retain(|path| !trial.probes.contains(&path.sent.probe));
            for probe in &trial.probes {
                let unsent = Reach::Failed("the other end's port table lacks it".to_owned());
                let unsent = Sent {
                    probe: *probe,
                    source: None,
                    reach: Some(unsent),
                    path_mtu: 0,
                    largest: 0,
                };
                let sent = sent.iter().find(|sent| sent.probe == *probe).cloned().unwrap_or(unsent);
                paths.push(Path {
                    is_outward,
                    state: State::of(&sent, seen.iter().find(|seen| seen.probe == *probe)),
                    sent,
                });
            }
            // A real connection has tried again by itself.
            let is_lost =
                |path: &&Path| path.sent.reach.is_none() && matches!(path.state, State::Filtered(_) | State::Mtu(_));
            trial.probes = paths.iter().filter(is_lost).map(|path| path.sent.probe).collect();
        }
        Ok(paths)
    }

    async fn echo(&self, packets: Packets) -> Result<(), RequestError> {
        let text = hex::encode(nonce()?).repeat(ECHO_BYTES / 32);
        let exchange = async {
            self.connect(None, packets)
                .await?
                .call::<String>(protocol::ECHO, &text)
                .await
        };
        let echoed = tokio::time::timeout(probe::PATIENCE + Duration::from_secs(1), exchange)
            .await
            .unwrap_or(Err(RequestError::Silent))?;
        if echoed == text {
            Ok(())
        } else {
            Err(RequestError::Other("it echoed something else".to_owned()))
        }
    }

    /// Silence proves nothing about sizes unless the same goes through in small packets.
    async fn carries_full_tcp(&self) -> Result<bool, RequestError> {
        match self.echo(Packets::Full).await {
            Err(RequestError::Silent) => self.echo(Packets::Small).await.map(|()| false),
            outcome => outcome.map(|()| true),
        }
    }

    pub async fn visit(&self, hello: &Hello) -> Result<Visit, RequestError> {
        let (mut connection, greeting) = self.greet(hello).await?;
        let both_ways = async {
            Ok::<_, RequestError>(
                [
                    self.prove(&mut connection, true).await?,
                    self.prove(&mut connection, false).await?,
                ]
                .concat(),
            )
        };
        let (paths, carries_full_tcp) = tokio::join!(both_ways, self.carries_full_tcp());
        let paths = paths?;
        let blocks = match paths.iter().any(|path| path.state.is_blocked()) {
            true => connection.call(protocol::RULES, &()).await,
            false => Ok(Vec::new()),
        };
        Ok(Visit {
            greeting,
            paths,
            carries_full_tcp,
            blocks,
        })
    }
}

fn nonce() -> Result<[u8; 16], RequestError> {
    joinwright_common::pki::random().map_err(|error| RequestError::Other(error.to_string()))
}
