//! What a caller with a valid certificate may ask.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use joinwright_model::names::{Role, Roles};
use joinwright_model::plan::Peer;
use joinwright_model::report;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::registry::Entry;
use super::{Agent, control_plane};
use crate::facts::Facts;
use crate::facts::etcd::testimony::testimony;
use crate::peer::founding::Subject;
use crate::peer::protocol;
use crate::peer::protocol::{Absent, Hello, LARGEST_REQUEST, MOST_PROBES, Part, Standing, Trial, Welcome};
use crate::peer::standing;
use crate::peer::tls::Identity;
use crate::peer::visit::{probes, send_all};
use crate::peer::wire::Watcher;

/// A check-in is kept for minutes, for each of thousands of nodes.
const LARGEST_HELLO: usize = 16 << 10;

/// For routine check-ins, of which there may be hundreds in a second.
const OWN_LOOK_LASTS: Duration = Duration::from_secs(1);

pub type Refusal = (StatusCode, String);

/// The last look at this host.
#[derive(Clone)]
pub struct Own {
    taken: Instant,
    boot: String,
    has_joined: bool,
}

/// One connection.
pub struct Call {
    agent: Arc<Agent>,
    caller: Identity,
    address: IpAddr,
    watchers: Mutex<Vec<Watcher>>,
    is_satisfied: AtomicBool,
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|_| {
        (
            StatusCode::BAD_REQUEST,
            "the request is not what this route takes".to_owned(),
        )
    })
}

fn failed(reason: impl ToString) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, reason.to_string())
}

fn json(answer: &impl Serialize) -> Result<Vec<u8>, Refusal> {
    serde_json::to_vec(answer).map_err(failed)
}

impl Call {
    pub fn new(agent: Arc<Agent>, caller: Identity, address: IpAddr) -> Self {
        Self {
            agent,
            caller,
            address,
            watchers: Mutex::default(),
            is_satisfied: AtomicBool::new(false),
        }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, body) = match self.route(request).await {
            Ok(json) => (StatusCode::OK, json),
            Err((status, reason)) => (status, reason.into_bytes()),
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        response
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Vec<u8>, Refusal> {
        self.agent.admits(&self.caller)?;
        let ((head, body), plan) = (request.into_parts(), self.agent.plan());
        let limit = if head.uri.path() == protocol::HELLO {
            LARGEST_HELLO
        } else {
            LARGEST_REQUEST
        };
        let too_large = |_| {
            (
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("this route takes at most {} KiB", limit >> 10),
            )
        };
        let body = Limited::new(body, limit).collect().await.map_err(too_large)?.to_bytes();
        match head.uri.path() {
            _ if head.method != Method::POST => {
                Err((StatusCode::METHOD_NOT_ALLOWED, "every route takes POST".to_owned()))
            }
            route if self.caller.is_operator != (route == report::ROUTE) => Err((
                StatusCode::FORBIDDEN,
                "the operator may ask for the report, and nobody else".to_owned(),
            )),
            report::ROUTE => json(&self.report(&body)?),
            protocol::HELLO => json(&self.welcome(parse(&body)?).await?),
            protocol::ECHO => json(&parse::<String>(&body)?),
            protocol::WATCH => {
                let trial = self.allowed(parse(&body)?, &self.caller.roles, &plan.node.roles);
                *self.watchers.lock().await = trial
                    .probes
                    .iter()
                    .map(|probe| Watcher::start(*probe, trial.nonce))
                    .collect();
                json(&())
            }
            protocol::SEEN => json(
                &self
                    .watchers
                    .lock()
                    .await
                    .iter_mut()
                    .map(Watcher::seen)
                    .collect::<Vec<_>>(),
            ),
            protocol::SEND => {
                let trial = self.allowed(parse(&body)?, &plan.node.roles, &self.caller.roles);
                json(&send_all(&trial, &self.caller.addresses, plan).await)
            }
            protocol::RULES => {
                let (_turn, caller) = (self.agent.reading_rules.lock().await, self.caller.clone());
                json(
                    &self
                        .agent
                        .look(move |facts| facts.blocks(&caller.roles, &caller.addresses))
                        .await
                        .map_err(failed)?,
                )
            }
            protocol::ETCD_DATA | protocol::STANDING if self.caller.roles.only_worker() => Err((
                StatusCode::FORBIDDEN,
                "a worker has no business with etcd's data".to_owned(),
            )),
            protocol::STANDING => json(&self.standing(parse(&body)?).await?),
            protocol::PASS => {
                let leases = self.agent.shared.leases.clone();
                let serve = move |facts: &Facts, peer: &Peer, key| control_plane::pass(facts, peer, key, &leases);
                json(&self.as_control_plane(parse(&body)?, serve).await?)
            }
            protocol::NODES => json(&self.as_control_plane(parse(&body)?, control_plane::nodes).await?),
            protocol::LABEL => json(&self.as_control_plane((), control_plane::label).await?),
            protocol::LEAVE => {
                let leases = self.agent.shared.leases.clone();
                let serve = move |facts: &Facts, peer: &Peer, id| control_plane::leave(facts, peer, id, &leases);
                json(&self.as_control_plane(parse(&body)?, serve).await?)
            }
            protocol::ETCD_DATA => json(&self.agent.look(testimony).await.map_err(failed)?),
            _ => Err((StatusCode::NOT_FOUND, "there is no such route".to_owned())),
        }
    }

    fn report(&self, body: &[u8]) -> Result<report::Latest, Refusal> {
        let board = &self.agent.shared.board;
        let query: Option<report::Query> = if body.is_empty() { None } else { parse(body)? };
        let fresh_round = if query.is_some_and(|query| query.fresh) {
            board.request_full_round()
        } else {
            None
        };
        Ok(report::Latest {
            fresh_round,
            ..board.latest(&self.agent.bundle)
        })
    }

    async fn standing(&self, relays: bool) -> Result<Standing, Refusal> {
        let own = self.agent.look(Facts::standing).await.map_err(failed)?;
        if !relays || own.kubernetes != Part::Empty || !self.agent.plan().node.roles.has(Role::ControlPlane) {
            return Ok(own);
        }
        let workers = standing::of_workers(&self.agent.tls, self.agent.plan()).await;
        let hearsay = workers.iter().find_map(|word| word.veto(Subject::Etcd));
        Ok(Standing {
            hearsay,
            all_workers_answered: standing::all_workers_answered(self.agent.plan(), &workers),
            ..own
        })
    }

    async fn as_control_plane<Request: Send + 'static, T: Send + 'static>(
        &self,
        request: Request,
        serve: impl FnOnce(&Facts, &Peer, Request) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (caller, address) = (self.caller.clone(), self.address);
        let served = move |facts: &Facts| {
            control_plane::vet(facts, &caller, address).and_then(|peer| serve(facts, peer, request))
        };
        self.agent.look(move |facts| Ok(served(facts))).await.map_err(failed)?
    }

    /// Only what the port table has between these two, and each once.
    fn allowed(&self, trial: Trial, from: &Roles, to: &Roles) -> Trial {
        let table = probes(&self.agent.plan().layout(), from, to).into_iter();
        Trial {
            probes: table
                .filter(|probe| trial.probes.contains(probe))
                .take(MOST_PROBES)
                .collect(),
            ..trial
        }
    }

    /// Puts this host on its own roll.
    async fn look_at_itself(&self) -> Result<Own, Refusal> {
        let (agent, node) = (&self.agent, &self.agent.plan().node);
        let looked = agent.look(|facts| Ok((facts.as_machine()?, facts.expected.has_joined())));
        let (machine, has_joined) = looked.await.map_err(failed)?;
        let own = Own {
            taken: Instant::now(),
            boot: machine.boot.clone(),
            has_joined,
        };
        let (addresses, name) = (node.addresses.iter().collect(), node.name.to_string());
        let identity = Identity {
            name,
            addresses,
            roles: node.roles.clone(),
            key: String::new(),
            is_operator: false,
        };
        let (mut memory, seen) = (agent.shared.memory(), agent.shared.started.elapsed());
        memory.roll.check_in(Entry {
            identity,
            machine,
            address: node.addresses.primary(),
            blocks: Vec::new(),
            seen,
        });
        Ok(memory.own.insert(own).clone())
    }

    async fn welcome(&self, hello: Hello) -> Result<Welcome, Refusal> {
        let (agent, plan) = (&self.agent, self.agent.plan());
        let recent = agent
            .shared
            .memory()
            .own
            .clone()
            .filter(|own| own.taken.elapsed() < OWN_LOOK_LASTS);
        let Own { boot, has_joined, .. } = match recent.filter(|_| !hello.is_check) {
            Some(own) => own,
            None => self.look_at_itself().await?,
        };
        let is_current = hello
            .knows
            .iter()
            .chain([&self.caller.name])
            .all(|name| agent.knows(name));
        let (is_own, is_control_plane) = (hello.machine.boot == boot, plan.node.roles.has(Role::ControlPlane));
        let (mut memory, seen) = (agent.shared.memory(), agent.shared.started.elapsed());
        let Hello { machine, blocks, .. } = hello;
        let (clashes, is_reinstalled) = memory.roll.check_in(Entry {
            identity: self.caller.clone(),
            machine,
            address: self.address,
            blocks,
            seen,
        });
        let absent = (is_control_plane && hello.is_check && (is_current || hello.has_joined)).then(|| {
            let absent = plan
                .peers
                .iter()
                .map(|peer| peer.name.as_str())
                .filter(|name| !memory.roll.has(name));
            Absent {
                count: absent.clone().count(),
                names: absent.take(5).map(str::to_owned).collect(),
            }
        });
        memory
            .waiting
            .extend(hello.is_waiting.then(|| self.caller.name.clone()));
        self.is_satisfied.store(
            hello.is_check && absent.as_ref().is_none_or(|absent| absent.count == 0),
            Ordering::Relaxed,
        );
        let reporters = memory
            .roll
            .entries()
            .filter(|entry| !entry.blocks.is_empty())
            .take(if is_own { 64 } else { 0 });
        Ok(Welcome {
            unix_time_ms: (time::OffsetDateTime::now_utc().unix_timestamp_nanos() / 1_000_000) as i64,
            settings: plan.shared_settings(),
            is_waiting: agent.shared.is_waiting,
            has_joined,
            clashes,
            is_reinstalled,
            absent,
            revoked_keys: plan
                .revoked_agent_keys
                .iter()
                .filter(|_| is_control_plane)
                .cloned()
                .collect(),
            reported: reporters
                .map(|entry| (entry.identity.name.clone(), entry.blocks.clone()))
                .collect(),
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.is_satisfied.load(Ordering::Relaxed) {
            self.agent.shared.memory().satisfied.insert(self.caller.name.clone());
        }
    }
}
