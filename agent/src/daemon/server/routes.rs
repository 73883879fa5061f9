//! Passes each request of an authenticated caller to its handler, if that caller may use the route.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use joinwright_model::names::{Role, Roles};
use joinwright_model::pool::POOL_NODES_ROUTE;
use joinwright_model::report;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::agent::AgentServer;
use super::callers::{self, Caller};
use super::refusal::Refusal;
use super::{check_in_handler, control_plane, converge, pools};
use crate::facts::Facts;
use crate::facts::etcd::data_search::search_for_etcd_data;
use crate::peer::enrolment;
use crate::peer::identity::{PeerIdentity, PeerKind, SignedSettings};
use crate::peer::init_decision::{InitTarget, veto_by_pool_node};
use crate::peer::membership_query;
use crate::peer::packets::PacketWatcher;
use crate::peer::probing::{probes_between, send_probes};
use crate::peer::protocol::{
    self, BlockedTraffic, CheckInReply, CheckInRequest, MAX_PROBES, MAX_REQUEST_BYTES, Membership, MembershipState,
    ProbeRequest, SeenProbe, SentProbe,
};

/// The size limit for a check-in, the request in which an agent sends its host's ids. It is lower than for other
/// requests, because the check-ins of thousands of nodes may be kept in memory for minutes.
const MAX_CHECK_IN_BYTES: usize = 16 << 10;

/// The routes about the caller's Node, which a host that only runs etcd may not use.
const KUBELET_ONLY_ROUTES: [&str; 6] = [
    protocol::JOIN_CERTIFICATE_ROUTE,
    protocol::NODES_ROUTE,
    protocol::LABEL_NODE_ROUTE,
    protocol::DELETE_NODE_ROUTE,
    protocol::NODE_STATE_ROUTE,
    protocol::UPDATE_NODE_ROUTE,
];

/// One connection from another agent, or from the operator (a person who runs `joinwright status`).
pub struct Connection {
    server: Arc<AgentServer>,
    /// Who the caller is, according to its certificate.
    caller: PeerIdentity,
    signed_settings: SignedSettings,
    caller_address: IpAddr,
    /// The captures of the caller's probes, which are test packets for one port each. They end with the connection.
    probe_watchers: Mutex<Vec<PacketWatcher>>,
    /// Whether the caller's checks need nothing more from this agent after this connection. A temporary server, which
    /// `check --wait` runs, waits for that before it exits.
    is_caller_fully_served: AtomicBool,
}

impl Connection {
    pub fn new(
        server: Arc<AgentServer>,
        caller: PeerIdentity,
        signed_settings: SignedSettings,
        caller_address: IpAddr,
    ) -> Self {
        Self {
            server,
            caller,
            signed_settings,
            caller_address,
            probe_watchers: Mutex::default(),
            is_caller_fully_served: AtomicBool::new(false),
        }
    }

    /// Answers one request, either with JSON or with an error status and a reason in plain text.
    pub async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        match self.handle(request).await {
            Ok(json) => Response::new(json.into()),
            Err(refusal) => {
                let mut response = Response::new(refusal.reason.into());
                *response.status_mut() = refusal.status;
                response
            }
        }
    }

    async fn handle(&self, request: Request<Incoming>) -> Result<Vec<u8>, Refusal> {
        self.server.authorise(&self.caller)?;

        let (head, body) = request.into_parts();
        let route = head.uri.path();
        let body = read_body(route, body).await?;
        if head.method != Method::POST {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "every route takes POST"));
        }

        self.authorise_route(route)?;
        pools::refuse_removed_node(&self.server, &self.caller).await?;
        self.dispatch(route, &body).await
    }

    /// Refuses a route that this kind of caller may not use.
    fn authorise_route(&self, route: &str) -> Result<(), Refusal> {
        let is_operator_route = matches!(route, report::ROUTE | POOL_NODES_ROUTE);
        if (self.caller.kind == PeerKind::Operator) != is_operator_route {
            return Err(Refusal::forbidden(
                "only `joinwright status` may ask for the report, and it may ask for nothing else",
            ));
        }
        let is_enrolment_route = matches!(route, enrolment::OFFER_ROUTE | enrolment::ENROL_ROUTE);
        if matches!(self.caller.kind, PeerKind::PoolCredential(_)) != is_enrolment_route {
            return Err(Refusal::forbidden(
                "only a pool's credential may ask to enrol a host, and it may ask for nothing else",
            ));
        }
        let is_membership_route = matches!(
            route,
            protocol::ETCD_DATA_ROUTE | protocol::MEMBERSHIP_ROUTE | enrolment::ANY_POOL_NODE_ROUTE
        );
        if is_membership_route && self.caller.roles.is_worker_only() {
            return Err(Refusal::forbidden(
                "a worker may not ask about this host's etcd data or cluster membership",
            ));
        }
        if KUBELET_ONLY_ROUTES.contains(&route) && !self.caller.roles.runs_kubelet() {
            return Err(Refusal::forbidden(format!("{} runs no kubelet", self.caller.name)));
        }
        Ok(())
    }

    async fn dispatch(&self, route: &str, body: &[u8]) -> Result<Vec<u8>, Refusal> {
        match route {
            report::ROUTE => to_json(&self.latest_report(body)?),
            protocol::CHECK_IN_ROUTE => to_json(&self.answer_check_in(parse(body)?).await?),
            protocol::ECHO_ROUTE => to_json(&parse::<String>(body)?),
            protocol::WATCH_FOR_PROBES_ROUTE => {
                self.watch_for_probes(parse(body)?).await;
                to_json(&())
            }
            protocol::SEEN_PROBES_ROUTE => to_json(&self.received_probes().await),
            protocol::SEND_PROBES_ROUTE => to_json(&self.send_probes(parse(body)?).await),
            protocol::BLOCKED_TRAFFIC_ROUTE => to_json(&self.traffic_blocked_for_caller().await?),
            protocol::MEMBERSHIP_ROUTE => to_json(&self.membership_state(parse(body)?).await?),
            protocol::ETCD_DATA_ROUTE => to_json(&self.server.read_host_facts(search_for_etcd_data).await?),
            POOL_NODES_ROUTE => to_json(&self.server.run_blocking(pools::list_nodes).await?),
            enrolment::ANY_POOL_NODE_ROUTE => to_json(&pools::any_checked_in_node(&self.server)?),
            enrolment::OFFER_ROUTE => to_json(&self.applicant(body)?.offer().await?),
            enrolment::ENROL_ROUTE => to_json(&self.applicant(body)?.enrol().await?),
            _ => self.dispatch_to_control_plane(route, body).await,
        }
    }

    /// Handles the routes with which a node asks a control plane to act for it.
    async fn dispatch_to_control_plane(&self, route: &str, body: &[u8]) -> Result<Vec<u8>, Refusal> {
        let leases = self.server.state.leases.clone();
        match route {
            protocol::JOIN_CERTIFICATE_ROUTE => {
                let public_key: String = parse(body)?;
                self.serve_as_control_plane(move |facts, caller| {
                    control_plane::issue_join_certificate(facts, &caller.node, &public_key, &leases)
                })
                .await
            }
            protocol::NODES_ROUTE => {
                let names = parse(body)?;
                self.serve_as_control_plane(move |facts, caller| control_plane::read_nodes(facts, &caller.node, names))
                    .await
            }
            protocol::LABEL_NODE_ROUTE => self.serve_as_control_plane(control_plane::label_node).await,
            protocol::DELETE_NODE_ROUTE => {
                let machine_id: String = parse(body)?;
                self.serve_as_control_plane(move |facts, caller| {
                    control_plane::delete_node(facts, &caller.node, &machine_id, &leases)
                })
                .await
            }
            protocol::TURN_ROUTE => {
                let request = parse(body)?;
                let pool_node_count = self.server.state.lock().pools.node_count();
                self.serve_as_control_plane(move |facts, caller| {
                    converge::handle_turn(facts, &caller.node, &request, pool_node_count)
                })
                .await
            }
            protocol::NODE_STATE_ROUTE => {
                self.serve_as_control_plane(|facts, caller| converge::read_node_state(facts, &caller.node))
                    .await
            }
            protocol::UPDATE_NODE_ROUTE => {
                let update = parse(body)?;
                self.serve_as_control_plane(move |facts, caller| converge::update_node(facts, caller, &update))
                    .await
            }
            // Authorising a pool's node includes finding its enrolment.
            enrolment::IS_ENROLLED_ROUTE => self.serve_as_control_plane(|_, _| Ok(())).await,
            enrolment::RENEW_ROUTE => {
                let public_key: String = parse(body)?;
                self.serve_as_control_plane(move |facts, caller| pools::renew(facts, caller, &public_key))
                    .await
            }
            enrolment::LEAVE_POOL_ROUTE => self.serve_as_control_plane(pools::leave).await,
            _ => Err(Refusal::new(StatusCode::NOT_FOUND, "there is no such route")),
        }
    }

    fn applicant(&self, body: &[u8]) -> Result<pools::Applicant, Refusal> {
        pools::Applicant::validate(
            self.server.clone(),
            &self.caller.kind,
            self.caller_address,
            parse(body)?,
        )
    }

    /// Returns the latest report of the checks, and starts a run of every check if the request asks for fresh results.
    fn latest_report(&self, body: &[u8]) -> Result<report::LatestReport, Refusal> {
        let reports = &self.server.state.reports;
        let query: Option<report::ReportRequest> = if body.is_empty() { None } else { parse(body)? };
        let requested_run_number = if query.is_some_and(|query| query.fresh) {
            reports.request_full_run()
        } else {
            None
        };

        let mut latest = reports.latest_report(&self.server.bundle);
        latest.fresh_run_number = requested_run_number;
        Ok(latest)
    }

    async fn answer_check_in(&self, request: CheckInRequest) -> Result<CheckInReply, Refusal> {
        let is_from_a_check = request.is_check;
        let reply = check_in_handler::answer(&self.server, &self.caller, self.caller_address, request).await?;

        // While some nodes have not checked in here, the caller's checks will ask again.
        let is_any_check_in_missing = reply.absent.as_ref().is_some_and(|absent| absent.count > 0);
        self.is_caller_fully_served
            .store(is_from_a_check && !is_any_check_in_missing, Ordering::Relaxed);
        Ok(reply)
    }

    /// Starts to capture the probes that the caller is about to send, in place of any earlier capture.
    async fn watch_for_probes(&self, request: ProbeRequest) {
        let request = self.keep_allowed_probes(request, &self.caller.roles, &self.server.plan().node.roles);
        let watchers = request
            .probes
            .iter()
            .map(|probe| PacketWatcher::start(*probe, request.nonce))
            .collect();
        *self.probe_watchers.lock().await = watchers;
    }

    /// Returns what has arrived of the probes that are being captured.
    async fn received_probes(&self) -> Vec<SeenProbe> {
        let mut watchers = self.probe_watchers.lock().await;
        watchers.iter_mut().map(PacketWatcher::report).collect()
    }

    /// Sends probes to the addresses in the caller's certificate.
    async fn send_probes(&self, request: ProbeRequest) -> Vec<SentProbe> {
        let plan = self.server.plan();
        let request = self.keep_allowed_probes(request, &plan.node.roles, &self.caller.roles);
        send_probes(&request, &self.caller.addresses, plan).await
    }

    /// Keeps only the probes for traffic that the cluster needs between nodes with these roles, and each only once.
    fn keep_allowed_probes(
        &self,
        mut request: ProbeRequest,
        sender_roles: &Roles,
        receiver_roles: &Roles,
    ) -> ProbeRequest {
        let allowed = probes_between(&self.server.plan().port_layout(), sender_roles, receiver_roles);
        request.probes = allowed
            .into_iter()
            .filter(|probe| request.probes.contains(probe))
            .take(MAX_PROBES)
            .collect();
        request
    }

    /// Returns the traffic that the cluster needs between this host and the caller, and that this host's firewall
    /// blocks.
    async fn traffic_blocked_for_caller(&self) -> Result<Vec<BlockedTraffic>, Refusal> {
        let _firewall_read_lock = self.server.firewall_read_lock.lock().await;
        let caller = self.caller.clone();
        self.server
            .read_host_facts(move |facts| facts.blocked_traffic_with(&caller.roles, &caller.addresses))
            .await
    }

    /// Reports whether this host is part of a cluster. The caller asks before it initialises a new cluster.
    ///
    /// With `should_ask_workers`, a control plane that is in no cluster also asks the workers. A caller that only runs
    /// etcd needs that, because its own bundle does not list every worker.
    async fn membership_state(&self, should_ask_workers: bool) -> Result<MembershipState, Refusal> {
        let plan = self.server.plan();
        let mut state = self.server.read_host_facts(Facts::membership_state).await?;

        if should_ask_workers && state.kubernetes == Membership::Empty && plan.node.roles.has(Role::ControlPlane) {
            let worker_replies = membership_query::ask_workers(&self.server.tls, plan).await;
            // A veto is the reason why a worker's reply forbids initialising a new etcd cluster.
            state.reported_by_worker = worker_replies
                .iter()
                .find_map(|reply| reply.veto_against(InitTarget::Etcd));
            state.all_workers_answered = membership_query::all_workers_answered(plan, &worker_replies);

            match pools::any_checked_in_node(&self.server) {
                Ok(Some(name)) => state.reported_by_worker = Some(veto_by_pool_node(&name)),
                Ok(None) => {}
                // It is too early to tell. Say so in the answer: with an error instead, the caller would miss any other
                // veto, and `--found` would let it go on.
                Err(_) => state.is_waiting_for_pool_nodes = true,
            }
        }
        Ok(state)
    }

    /// Runs `handler`, if the caller may use a control plane's routes.
    async fn serve_as_control_plane<Reply: Serialize + Send + 'static>(
        &self,
        handler: impl FnOnce(&Facts, &Caller) -> Result<Reply, Refusal> + Send + 'static,
    ) -> Result<Vec<u8>, Refusal> {
        let identity = self.caller.clone();
        let signed_settings = self.signed_settings.clone();
        let source = self.caller_address;
        let authorise_and_handle =
            move |facts: &Facts| handler(facts, &callers::authorise(facts, &identity, signed_settings, source)?);
        to_json(&self.server.run_blocking(authorise_and_handle).await?)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.is_caller_fully_served.load(Ordering::Relaxed) {
            let mut state = self.server.state.lock();
            state.fully_served_peers.insert(self.caller.name.clone());
        }
    }
}

/// Reads a request's body, up to the route's size limit.
async fn read_body(route: &str, body: Incoming) -> Result<Bytes, Refusal> {
    let max_bytes = if route == protocol::CHECK_IN_ROUTE {
        MAX_CHECK_IN_BYTES
    } else {
        MAX_REQUEST_BYTES
    };
    match Limited::new(body, max_bytes).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(_) => Err(Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("this route takes at most {} KiB", max_bytes >> 10),
        )),
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|_| Refusal::bad_request("the body is not the JSON that this route takes"))
}

fn to_json(reply: &impl Serialize) -> Result<Vec<u8>, Refusal> {
    serde_json::to_vec(reply).map_err(Refusal::internal_error)
}
