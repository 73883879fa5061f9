//! Answers a host that asks to enrol in a pool.
//!
//! A pod may have read the pool's credential from its node's user-data, and its requests come from its node's address.
//! Two rules stop it: an address is refused while its Node's kubelet may be running, and the caller must answer a call
//! back on the agent's port.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use joinwright_common::pki::{CertificateAuthority, parse_private_key};
use joinwright_common::sha256_hex;
use joinwright_common::x509::fingerprint;
use joinwright_model::net::{HasFamily, PerFamily, describe_unusable_address};
use joinwright_model::plan::{ClusterNode, Plan};
use joinwright_model::pool::{Pool, PoolName};
use rcgen::{CertificateSigningRequestParams, PublicKeyData, SubjectPublicKeyInfo};

use super::index::hash_machine_id;
use super::{issue_certificate, read_pool_ca};
use crate::daemon::server::agent::AgentServer;
use crate::daemon::server::callers::require_joined;
use crate::daemon::server::control_plane::{admin_client, observe_node, request};
use crate::daemon::server::refusal::Refusal;
use crate::facts::Facts;
use crate::kube::enrolments::{Enrolment, PoolSize, has_room};
use crate::kube::objects::Node;
use crate::peer::callback::fetch_server_key;
use crate::peer::enrolment::{EnrolmentReply, EnrolmentRequest, Offer};
use crate::peer::identity::PeerKind;

/// A host that asks to enrol, from addresses that its pool allows.
pub struct Applicant {
    server: Arc<AgentServer>,
    pool: Pool,
    addresses: PerFamily<IpAddr>,
    public_key: SubjectPublicKeyInfo,
    machine_id: Option<String>,
    mac: Option<String>,
}

/// What an enrolment would do, once nothing stands in its way.
struct Admission {
    ca: CertificateAuthority,
    node: ClusterNode,
    /// The record that the address has now. It may be this host's own.
    old_enrolment: Option<Enrolment>,
    /// The Nodes of hosts that had this address, and are gone.
    dead_nodes: Vec<Node>,
}

impl Applicant {
    /// Checks what can be told from this host's bundle alone.
    pub fn validate(
        server: Arc<AgentServer>,
        credential: &PeerKind,
        source: IpAddr,
        request: EnrolmentRequest,
    ) -> Result<Self, Refusal> {
        let PeerKind::PoolCredential(pool_name) = credential else {
            return Err(Refusal::forbidden("this is not a pool's credential"));
        };
        let Some(pool) = server.plan().find_pool(pool_name).cloned() else {
            return Err(Refusal::unavailable(format!(
                "the pool {pool_name} is not in this control plane's bundle. Deliver the latest bundle there"
            )));
        };
        check_addresses(server.plan(), &pool, source.to_canonical(), &request.addresses).map_err(Refusal::forbidden)?;
        Ok(Self {
            server,
            pool,
            addresses: request.addresses,
            public_key: parse_signing_request(&request.signing_request)?,
            machine_id: request.machine_id.filter(|id| !id.is_empty()),
            mac: request.mac,
        })
    }

    /// Says which name the host would get. The cluster does not change.
    pub async fn offer(self) -> Result<EnrolmentReply<Offer>, Refusal> {
        self.if_admitted(|applicant, facts, admission| {
            if !applicant.keeps_a_place(&admission) {
                let size = request(facts, async |client| PoolSize::get(client, applicant.pool_name()).await)?;
                if !has_room(size.hosts, applicant.pool.max_nodes) {
                    return Err(applicant.pool_is_full());
                }
            }
            Ok(Offer {
                name: admission.node.name,
                same_machine_id_at: applicant.find_same_machine_id(facts)?,
            })
        })
        .await
    }

    /// Calls the host back, records it, and returns its certificate.
    pub async fn enrol(self) -> Result<EnrolmentReply<String>, Refusal> {
        for address in self.addresses.iter() {
            self.call_back(address).await?;
        }
        self.if_admitted(Self::record).await
    }

    fn pool_name(&self) -> &PoolName {
        &self.pool.identity.name
    }

    async fn call_back(&self, address: IpAddr) -> Result<(), Refusal> {
        let plan = self.server.plan();
        let source = plan.node.addresses.get(address.family());
        let target = SocketAddr::new(address, plan.agent.port);
        match fetch_server_key(source, target).await {
            Ok(key) if key == self.public_key.subject_public_key_info() => Ok(()),
            Ok(_) => Err(Refusal::forbidden(format!(
                "another agent answers the call back to {target}. Only the host that has this address can enrol"
            ))),
            Err(error) => Err(Refusal::unavailable(format!(
                "its call back to {target} fails: {error}"
            ))),
        }
    }

    /// Runs `grant`, unless the host's address is in use.
    async fn if_admitted<T: Send + 'static>(
        self,
        grant: fn(&Self, &Facts, Admission) -> Result<T, Refusal>,
    ) -> Result<EnrolmentReply<T>, Refusal> {
        let server = self.server.clone();
        let lock = server.state.enrolment_lock.clone().lock_owned().await;
        // The blocking task runs to its end, and keeps the lock, even if the caller hangs up.
        let decide = move |facts: &Facts| {
            let _lock = lock;
            require_joined(facts, self.server.plan())?;
            Ok(match self.admit(facts)? {
                EnrolmentReply::Granted(admission) => EnrolmentReply::Granted(grant(&self, facts, admission)?),
                EnrolmentReply::AddressInUse { node, renew_time } => EnrolmentReply::AddressInUse { node, renew_time },
            })
        };
        server.run_blocking(decide).await
    }

    /// Chooses the host's name, and looks at whatever else has its address.
    fn admit(&self, facts: &Facts) -> Result<EnrolmentReply<Admission>, Refusal> {
        let plan = self.server.plan();
        let address = self.addresses.primary();
        let ca = read_pool_ca()?;
        let node = self.name_node(&ca)?;

        let old_enrolment = request(facts, async |client| Enrolment::get(client, address).await)?;
        let mut other_names = Vec::from_iter(self.find_unknown_node()?);
        other_names.extend(old_enrolment.iter().map(|old| old.node.name.to_string()));
        other_names.retain(|name| name != node.name.as_str());
        other_names.dedup();

        let mut dead_nodes = Vec::new();
        for name in other_names {
            let Some(observed) = observe_node(facts, &name, &self.server.state.leases)? else {
                continue;
            };
            if plan.pool_of(&name).is_none() {
                return Err(Refusal::forbidden(format!(
                    "{address} is the address of the Node {name}, which is in no pool. If that node is gone, run \
                     `joinwright-agent node remove {name}` on a control plane"
                )));
            }
            if observed.may_be_in_use() {
                return Ok(EnrolmentReply::AddressInUse {
                    node: name,
                    renew_time: observed.lease.renew_time,
                });
            }
            dead_nodes.push(observed.node);
        }
        Ok(EnrolmentReply::Granted(Admission {
            ca,
            node,
            old_enrolment,
            dead_nodes,
        }))
    }

    /// Names the node after a hash of its key and its address, so that every control plane chooses the same name.
    ///
    /// The address alone would not do. An earlier host at this address may come back, and its kubelet's certificate is
    /// still valid for its name. The CA's key goes into the hash so that no caller can search for a particular name.
    fn name_node(&self, ca: &CertificateAuthority) -> Result<ClusterNode, Refusal> {
        let secret = parse_private_key(&ca.files.private).map_err(Refusal::internal_error)?;
        let parts = [
            secret.serialize_der(),
            self.public_key.subject_public_key_info(),
            self.addresses.primary().to_string().into_bytes(),
        ];
        let name = self.pool_name().node_name(&sha256_hex(&parts.concat()));
        Ok(ClusterNode::worker(
            name.map_err(Refusal::internal_error)?,
            self.addresses.clone(),
        ))
    }

    /// Returns the name of a Node at the host's address that is neither in this host's bundle nor enrolled.
    fn find_unknown_node(&self) -> Result<Option<String>, Refusal> {
        let state = self.server.state.lock();
        // A listed worker that this bundle lacks has checked in before it has a Node.
        let mut agents = self
            .addresses
            .iter()
            .flat_map(|address| state.registry.hosts_at(address));
        if let Some(agent) = agents.find(|agent| agent.identity.kind == PeerKind::ListedNode) {
            return Err(Refusal::forbidden(belongs_to_listed_node(
                agent.address,
                &agent.identity.name,
            )));
        }
        match &state.pools.index.unknown_nodes {
            Some(nodes) => Ok(nodes.get(&self.addresses.primary()).cloned()),
            None => Err(Refusal::unavailable("this control plane has not read the Nodes yet")),
        }
    }

    /// Returns the address of another host that has this one's machine-id.
    fn find_same_machine_id(&self, facts: &Facts) -> Result<Option<IpAddr>, Refusal> {
        let Some(id) = &self.machine_id else {
            return Ok(None);
        };
        let hash = hash_machine_id(id);
        let own_address = self.addresses.primary();

        let enrolled_at = {
            let state = self.server.state.lock();
            let mut agents = state.registry.hosts_with_machine_id(id);
            if let Some(listed) = agents.find(|agent| agent.identity.kind == PeerKind::ListedNode) {
                return Ok(Some(listed.address));
            }
            state.pools.index.find_enrolled(&hash)
        };
        // That host may have been removed a moment ago, as when this is the same host at a new address.
        if let Some(address) = enrolled_at.filter(|address| *address != own_address) {
            let enrolment = request(facts, async |client| Enrolment::get(client, address).await)?;
            if enrolment.is_some_and(|enrolment| enrolment.machine_id_hash.as_ref() == Some(&hash)) {
                return Ok(Some(address));
            }
        }
        let index = &mut self.server.state.lock().pools.index;
        Ok(index.add_applicant(&hash, own_address, self.mac.as_deref(), Instant::now()))
    }

    /// Whether the host takes over a record of the same pool, which then does not grow.
    fn keeps_a_place(&self, admission: &Admission) -> bool {
        let old = admission.old_enrolment.as_ref();
        old.is_some_and(|old| old.pool == *self.pool_name())
    }

    fn pool_is_full(&self) -> Refusal {
        Refusal::forbidden(format!(
            "the pool {} is full: its maxNodes is {}. Raise that, or run `joinwright-agent node remove` for a node that \
             is gone",
            self.pool_name(),
            self.pool.max_nodes.unwrap_or_default()
        ))
    }

    /// Removes what is left of the address's earlier host, and records this one. Returns its certificate.
    fn record(&self, facts: &Facts, admission: Admission) -> Result<String, Refusal> {
        let node = &admission.node;
        let chain = issue_certificate(&admission.ca, &self.pool, node, &self.public_key)?;
        for dead in &admission.dead_nodes {
            admin_client(facts)?.delete_node(dead).map_err(Refusal::unavailable)?;
            log::info!("deleted the Node {}, because a new host has its address", dead.name);
        }

        let enrolment = Enrolment {
            pool: self.pool_name().clone(),
            node: node.clone(),
            key: fingerprint(&self.public_key.subject_public_key_info()),
            machine_id_hash: self.machine_id.as_deref().map(hash_machine_id),
            resource_version: String::new(),
        };
        let is_recorded = request(facts, async |client| {
            if let Some(old) = &admission.old_enrolment {
                if self.keeps_a_place(&admission) {
                    return enrolment.replace(client, old).await.map(|()| true);
                }
                old.remove(client).await?;
            }
            enrolment.add(client, self.pool.max_nodes).await
        })?;
        if !is_recorded {
            return Err(self.pool_is_full());
        }
        self.server.state.lock().pools.index.add_enrolment(&enrolment);
        log::info!("enrolled {} at {}", node.name, node.addresses);
        Ok(chain)
    }
}

/// Returns the request's key, once its signature is verified. Without that proof a pod could name its node's key, for
/// which the node's agent would answer the call back.
fn parse_signing_request(hex_der: &str) -> Result<SubjectPublicKeyInfo, Refusal> {
    let der = hex::decode(hex_der).unwrap_or_default();
    CertificateSigningRequestParams::from_der(&der.into())
        .and_then(|request| SubjectPublicKeyInfo::from_der(&request.public_key.subject_public_key_info()))
        .map_err(|_| Refusal::bad_request("the request has no valid certificate signing request"))
}

/// Returns why a request from `source` may not enrol a host with these addresses.
fn check_addresses(plan: &Plan, pool: &Pool, source: IpAddr, addresses: &PerFamily<IpAddr>) -> Result<(), String> {
    if source != addresses.primary() {
        return Err(format!(
            "the request is for {}, but comes from {source}",
            addresses.primary()
        ));
    }
    if !pool.identity.contains(addresses) {
        return Err(format!(
            "{addresses} is outside {}, the subnet of the pool {}",
            pool.identity.subnets, pool.identity.name
        ));
    }
    for address in addresses.iter() {
        if let Some(listed) = plan.find_node_at(address) {
            return Err(belongs_to_listed_node(address, listed.name.as_str()));
        }
        if [plan.kubernetes.virtual_ip, plan.kubernetes.endpoint.address()].contains(&Some(address)) {
            return Err(format!("{address} is the address of the cluster's API endpoint"));
        }
        if let Some(address_type) = describe_unusable_address(address) {
            return Err(format!("{address} is {address_type}"));
        }
    }
    Ok(())
}

fn belongs_to_listed_node(address: IpAddr, name: &str) -> String {
    format!(
        "{address} is the address of {name}, which the cluster file lists. Give that host its own bundle, and keep the \
         address out of DHCP's range"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::control_plane_with_pool;

    #[test]
    fn a_host_enrols_only_from_its_own_free_address_in_the_subnet() {
        let mut plan = control_plane_with_pool().require_plan().unwrap().clone();
        plan.kubernetes.virtual_ip = "192.0.2.10".parse().ok();
        let refusal = |source: &str, addresses: &[&str]| {
            let addresses: Vec<IpAddr> = addresses.iter().map(|address| address.parse().unwrap()).collect();
            let result = check_addresses(
                &plan,
                &plan.pools[0],
                source.parse().unwrap(),
                &addresses.try_into().unwrap(),
            );
            result.err().unwrap_or_default()
        };
        let refusal_at = |address| refusal(address, &[address]);

        assert_eq!(refusal_at("192.0.2.101"), "");
        assert!(refusal("192.0.2.101", &["192.0.2.102"]).contains("comes from 192.0.2.101"));
        assert!(refusal("192.0.2.101", &["192.0.2.101", "2001:db8::11"]).contains("is outside"));
        assert!(refusal_at("198.51.100.1").contains("is outside 192.0.2.0/24"));
        assert!(refusal_at("192.0.2.21").contains("the address of w1"));
        assert!(refusal_at("192.0.2.12").contains("the address of cp2"));
        assert!(refusal_at("192.0.2.10").contains("API endpoint"));
    }
}
