//! Enrols this host in a pool.
//!
//! That takes two steps. Before anything on the host changes, the control planes offer a name, or refuse the host. Once
//! the bundle is installed and the firewall is open, one of them calls the host back and issues its certificate.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use joinwright_common::exit::bad_input;
use joinwright_common::output::print_stderr;
use joinwright_common::pki::generate_key;
use joinwright_common::x509::{Certificate, format_timestamp};
use joinwright_model::net::PerFamily;
use joinwright_model::paths::ENROLMENT_CERT;
use joinwright_model::plan::{ClusterNode, Plan};
use joinwright_model::pool::PoolIdentity;
use rcgen::{CertificateParams, KeyPair};
use time::OffsetDateTime;

use super::context::Bootstrap;
use super::result::Stage;
use crate::bundle::Bundle;
use crate::host::network::links::Links;
use crate::host::systemd::{self, AGENT_UNIT};
use crate::host::{block_on, exec, files};
use crate::kube::kubeconfig::Kubeconfig;
use crate::peer::callback;
use crate::peer::control_planes::ControlPlanesClient;
use crate::peer::enrolment::{ENROL_ROUTE, EnrolmentReply, EnrolmentRequest, IS_ENROLLED_ROUTE, OFFER_ROUTE, Offer};
use crate::peer::tls::AgentTls;
use crate::pool::certificate::{self, NodeCertificate};
use crate::pool::{self, addresses, machine_id};
use crate::retry::{Retry, RetryError};

/// How long to wait for an address in the pool's subnet, which DHCP may not have assigned yet.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(15);

/// A host's enrolment, from its first step to its second.
pub struct Enrolment {
    /// The bundle that the command was given, which has the credential.
    pool_bundle: Bundle,
    /// The bundle to install. It is the same, unless the host has a newer one of this pool.
    settings: Bundle,
    pool: PoolIdentity,
    addresses: PerFamily<IpAddr>,
    key: KeyPair,
    /// Whether the host has a certificate from an earlier run that has not expired, and that no control plane has refused.
    has_valid_certificate: bool,
    /// The lease's `renewTime` in the first reply that found the address in use.
    first_renew_time: Option<String>,
}

/// Takes the first step, and gives `bootstrap` the bundle of this host's node in place of the pool's.
///
/// Returns `None` if the bundle is not a pool's.
pub fn begin(bootstrap: &mut Bootstrap<'_>) -> Result<Option<Enrolment>> {
    let Some((mut enrolment, earlier_node)) = Enrolment::prepare(bootstrap)? else {
        return Ok(None);
    };
    if let Some(node) = earlier_node {
        bootstrap.set_bundle(pool::bundle_for_node(&enrolment.settings, node)?);
        // If no control plane answers now, the second step asks again. The bundle may be what lets them answer.
        if matches!(is_still_enrolled(bootstrap), Ok(false)) {
            enrolment.has_valid_certificate = false;
        }
        if enrolment.has_valid_certificate {
            return Ok(Some(enrolment));
        }
    }

    bootstrap.enter_stage(Stage::Name)?;
    let offer = bootstrap.retry(|_| enrolment.request_offer())?;
    let has_joined = Kubeconfig::read_for_kubelet()?.is_some();
    if let Some(other_host) = offer.same_machine_id_at.filter(|_| !has_joined) {
        enrolment.replace_machine_id(bootstrap, other_host)?;
    }
    let node = ClusterNode::worker(offer.name, enrolment.addresses.clone());
    bootstrap.set_bundle(pool::bundle_for_node(&enrolment.settings, node)?);
    Ok(Some(enrolment))
}

/// Like [`begin`], but asks no control plane. Returns a line that describes the enrolment, if the host needs one.
pub fn begin_dry_run(bootstrap: &mut Bootstrap<'_>) -> Result<Option<String>> {
    let Some((enrolment, earlier_node)) = Enrolment::prepare(bootstrap)? else {
        return Ok(None);
    };
    let pool = &enrolment.pool.name;
    let mut change = format!("enrol in the pool {pool}");
    let node = match earlier_node {
        Some(node) => node,
        None => {
            let node = enrolment.placeholder_node();
            change += &format!(", and get a name in place of {}", node.name);
            node
        }
    };
    bootstrap.set_bundle(pool::bundle_for_node(&enrolment.settings, node)?);
    Ok((!enrolment.has_valid_certificate).then_some(change))
}

impl Enrolment {
    /// Finds this host's addresses and key. Also returns its node, if it has enrolled at these addresses before.
    fn prepare(bootstrap: &Bootstrap<'_>) -> Result<Option<(Self, Option<ClusterNode>)>> {
        let pool_bundle = bootstrap.bundle.clone();
        let Some(pool) = pool_bundle.manifest.plan.pool_without_node().cloned() else {
            return Ok(None);
        };
        let earlier = NodeCertificate::read(&pool_bundle)?;
        let deadline = bootstrap.options.deadline.min(Instant::now() + ADDRESS_TIMEOUT);
        let earlier_addresses = earlier.as_ref().map(|earlier| &earlier.node.addresses);
        let addresses = wait_for_addresses(&pool, earlier_addresses, deadline)?;
        refuse_if_joined_as_another_node(&pool, earlier.as_ref(), &addresses)?;

        // At another address the host gets a new key, because it may be a clone of the host that the key was made for.
        let (key, earlier_node, has_valid_certificate) = match earlier {
            Some(earlier) if earlier.node.addresses == addresses => {
                let is_valid = earlier.certificate.is_valid_at(OffsetDateTime::now_utc());
                (earlier.key, Some(earlier.node), is_valid)
            }
            _ => (generate_key()?, None, false),
        };
        let enrolment = Self {
            settings: newer_installed_bundle(&pool_bundle)?.unwrap_or_else(|| pool_bundle.clone()),
            pool_bundle,
            pool,
            addresses,
            key,
            has_valid_certificate,
            first_renew_time: None,
        };
        Ok(Some((enrolment, earlier_node)))
    }

    /// Takes the second step, unless the host is still enrolled from an earlier run.
    pub fn finish(mut self, bootstrap: &mut Bootstrap<'_>) -> Result<()> {
        bootstrap.enter_stage(Stage::Enrol)?;
        if self.has_valid_certificate && bootstrap.retry(|bootstrap| is_still_enrolled(bootstrap))? {
            return Ok(());
        }

        // The call back needs the agent's port. The next stage starts the service again, with the new certificate.
        let is_service_running = systemd::show_units(&[AGENT_UNIT])?
            .iter()
            .any(|unit| unit.is_active() || unit.active_state == "activating");
        if is_service_running {
            exec::run("systemctl", &["stop", AGENT_UNIT])?;
        }
        let result = self.enrol(bootstrap);
        if result.is_err() && is_service_running {
            exec::run("systemctl", &["start", "--no-block", AGENT_UNIT])?;
        }
        result
    }

    /// Answers the call back, and stores the certificate.
    fn enrol(&mut self, bootstrap: &mut Bootstrap<'_>) -> Result<()> {
        let port = bootstrap.plan().agent.port;
        let sockets: Vec<_> = self
            .addresses
            .iter()
            .map(|address| SocketAddr::new(address, port))
            .collect();
        let mut listeners = block_on(callback::listen(&sockets, &self.key))??;
        let result = bootstrap.retry(|bootstrap| self.request_certificate(bootstrap.plan()));
        block_on(listeners.shutdown())?;

        let chain = result?;
        let name = &bootstrap.plan().node.name;
        let issued_name = Certificate::from_pem(chain.as_bytes())?.common_name;
        certificate::save(&chain, &self.key)?;
        ensure!(
            issued_name == name.as_str(),
            "the control plane has named this host {issued_name}, and not {name}. Run the command again"
        );
        bootstrap.record_change(format!("enrolled in the pool {} as {name}", self.pool.name));
        Ok(())
    }

    /// The node that this host stands for until it has a name.
    fn placeholder_node(&self) -> ClusterNode {
        ClusterNode::worker(self.pool.name.bundle_name(), self.addresses.clone())
    }

    /// Asks every control plane, so that one of them is enough to refuse the host, or to notice a clone.
    fn request_offer(&mut self) -> Result<Offer, RetryError> {
        let mut plan = self.settings.manifest.plan.clone();
        plan.node = self.placeholder_node();
        let replies = self.client(&plan)?.request(OFFER_ROUTE, &self.request()?)?;

        let mut offers = Vec::<Offer>::new();
        for reply in replies {
            offers.push(self.granted_unless_address_in_use(reply)?);
        }
        let offer = offers.into_iter().max_by_key(|offer| offer.same_machine_id_at);
        Ok(offer.context("no control plane has answered")?)
    }

    fn request_certificate(&mut self, plan: &Plan) -> Result<String, RetryError> {
        let reply = self.client(plan)?.request_any(ENROL_ROUTE, &self.request()?)?;
        self.granted_unless_address_in_use(reply)
    }

    fn request(&self) -> Result<EnrolmentRequest> {
        let links = Links::read()?;
        let address = links.find_address(self.addresses.primary());
        Ok(EnrolmentRequest {
            addresses: self.addresses.clone(),
            signing_request: hex::encode(CertificateParams::default().serialize_request(&self.key)?.der()),
            machine_id: files::read_value(machine_id::MACHINE_ID)?,
            mac: address.and_then(|address| links.macs.get(&address.interface).cloned()),
        })
    }

    /// Makes a client that presents the pool's credential. Fails if the bundle has none that is still valid.
    fn client<'a>(&self, plan: &'a Plan) -> Result<ControlPlanesClient<'a>> {
        let pool = &self.pool.name;
        let Some(credential) = self.pool_bundle.file_content(ENROLMENT_CERT) else {
            return Err(bad_input(format!(
                "the pool {pool} is closed, so its bundle has no credential. Remove `closed` from the pool, and render"
            )));
        };
        let expiry = Certificate::from_pem(credential)?.not_after;
        ensure!(
            expiry > OffsetDateTime::now_utc(),
            "the credential of the pool {pool} expired at {}. Run `joinwright secrets renew` and `joinwright render`, and \
             use the pool's new bundle or seed",
            format_timestamp(expiry)
        );
        Ok(ControlPlanesClient {
            plan,
            tls: AgentTls::load_pool_credential(&self.pool_bundle)?,
            includes_this_node: false,
        })
    }

    /// If the address is in use, the error is transient while that Node's lease stays unchanged, and fatal once it has
    /// been renewed.
    fn granted_unless_address_in_use<T>(&mut self, reply: EnrolmentReply<T>) -> Result<T, RetryError> {
        let (node, renew_time) = match reply {
            EnrolmentReply::Granted(value) => return Ok(value),
            EnrolmentReply::AddressInUse { node, renew_time } => (node, renew_time),
        };
        let address = self.addresses.primary();
        if *self.first_renew_time.get_or_insert_with(|| renew_time.clone()) != renew_time {
            return Err(RetryError::Fatal(anyhow!(
                "{address} is the address of the Node {node}, whose kubelet is running. If that node's host has moved to \
                 another address, run `joinwright-agent reset` there. Otherwise give this host another address"
            )));
        }
        Err(RetryError::Transient(format!(
            "the Node {node} had the address {address} a moment ago, and the cluster has not yet seen its kubelet stop"
        )))
    }

    fn replace_machine_id(&self, bootstrap: &mut Bootstrap<'_>, other_host: IpAddr) -> Result<()> {
        let problem = format!("the host at {other_host} has the same machine-id");
        let Some(reason) = machine_id::reason_to_keep(&self.addresses)? else {
            machine_id::replace()?;
            bootstrap.record_change(format!("made a new machine-id, because {problem}"));
            return Ok(());
        };
        // With this waiver, the cluster file accepts clones.
        ensure!(
            bootstrap.plan().agent.waive.contains_key("peer.unique"),
            "{problem}. It is not replaced, because {reason}.\n{}\nTo keep this from happening again, empty \
             /etc/machine-id in the template. If {other_host} was this host's own address, run `joinwright-agent node \
             remove` for its old Node instead.",
            machine_id::replacement_advice("this host")
        );
        Ok(())
    }
}

/// Returns the installed bundle, if it is a later one of the same pool. A seed keeps the bundle that it was made with,
/// and enrolling again from there must not undo a `converge`.
fn newer_installed_bundle(pool_bundle: &Bundle) -> Result<Option<Bundle>> {
    let given = &pool_bundle.manifest;
    let is_newer = |installed: &Bundle| {
        let installed = &installed.manifest;
        let is_same_cluster = installed.plan.kubernetes.ca_hash == given.plan.kubernetes.ca_hash;
        let is_same_pool = installed.plan.bundle_name() == given.plan.bundle_name();
        is_same_cluster && is_same_pool && installed.generation > given.generation
    };
    // An installed bundle that cannot be read is replaced.
    let Some(installed) = Bundle::read_installed().ok().flatten().filter(is_newer) else {
        return Ok(None);
    };
    print_stderr("note: the installed bundle is newer than this one, and is kept.");
    let bundle = installed.with_host_files();
    bundle.map(Some).context("this host needs the pool's latest bundle")
}

/// Returns the addresses at which the host has enrolled before, if it still has them, and otherwise its addresses in the
/// pool's subnets.
fn wait_for_addresses(
    pool: &PoolIdentity,
    earlier: Option<&PerFamily<IpAddr>>,
    deadline: Instant,
) -> Result<PerFamily<IpAddr>> {
    let result = Retry::until(deadline).run(|| {
        let links = Links::read()?;
        if let Some(earlier) = earlier
            && earlier.iter().all(|address| links.find_address(address).is_some())
        {
            return Ok(earlier.clone());
        }
        addresses::find_in_pool(pool, &links).map_err(|error| RetryError::Transient(error.to_string()))
    });
    match result {
        Ok(addresses) => Ok(addresses),
        Err(RetryError::Transient(reason)) => bail!("{reason}. Nothing was changed"),
        Err(RetryError::Fatal(error)) => Err(error),
    }
}

/// Fails if the kubelet has joined, unless that was as the pool's node that has these addresses.
fn refuse_if_joined_as_another_node(
    pool: &PoolIdentity,
    earlier: Option<&NodeCertificate>,
    addresses: &PerFamily<IpAddr>,
) -> Result<()> {
    let Some(kubeconfig) = Kubeconfig::read_for_kubelet()? else {
        return Ok(());
    };
    match earlier.map(|earlier| &earlier.node) {
        Some(node) if node.addresses == *addresses => Ok(()),
        Some(node) => bail!(
            "nothing was changed, because this host has joined as {} at {}, and its address has changed to {addresses}.\n{}",
            node.name,
            node.addresses,
            pool::new_address_advice(node.name.as_str())
        ),
        None => bail!(
            "nothing was changed, because this host has joined the cluster at {}, and has no certificate of the pool {}. \
             To enrol it there, run `joinwright-agent reset` first",
            kubeconfig.server,
            pool.name
        ),
    }
}

/// Asks with the node's own certificate, which works even if the pool's credential has been replaced since.
fn is_still_enrolled(bootstrap: &Bootstrap<'_>) -> Result<bool, RetryError> {
    let facts = bootstrap.pre_join_facts();
    match facts
        .expected
        .control_plane_agents()?
        .request_any(IS_ENROLLED_ROUTE, &())
    {
        Ok(()) => Ok(true),
        Err(RetryError::Fatal(_refusal)) => Ok(false),
        Err(transient) => Err(transient),
    }
}
