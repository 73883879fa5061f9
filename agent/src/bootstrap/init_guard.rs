//! Makes sure that no cluster exists before this host runs `kubeadm init` or starts a new etcd cluster.
//!
//! Otherwise a reinstalled control plane that cannot reach its cluster would create a second one. So every other
//! control plane and etcd member must report that it belongs to no cluster. If any node reports an existing cluster,
//! that report is a veto, and is remembered on disk. The flag `--found` (as in "to found a cluster") lets
//! this host go on without the missing replies, but never against a veto.

use std::time::Duration;

use anyhow::{Context, Result};
use joinwright_common::pki::BACKDATING;
use joinwright_common::x509::{Certificate, format_timestamp};
use joinwright_model::names::EtcdMode;
use joinwright_model::paths::{AGENT_PKI, KUBEADM_CONFIG};
use time::OffsetDateTime;

use super::context::Bootstrap;
use crate::etcd::membership;
use crate::facts::Facts;
use crate::facts::expected::ExpectedState;
use crate::host::block_on;
use crate::peer::init_decision::{
    InitTarget, MembershipReply, is_veto_by_pool_node, reason_not_to_init, veto_by_pool_node,
};
use crate::peer::membership_query;
use crate::peer::vetoes::{POOLS_SOURCE, StoredVetoes};
use crate::retry::RetryError;
use crate::state::bootstrap::Operation;

/// If no other node answers, the cluster is assumed to be new for this long after its first bundles were rendered.
/// After that, a host that reaches no other node may well be a reinstalled one.
const MAX_NEW_CLUSTER_AGE: Duration = Duration::from_secs(24 * 3600);

/// Asks the other nodes' agents, and returns `Ok` if their replies allow `target` to be initialised.
pub fn require_no_existing_cluster(
    bootstrap: &Bootstrap<'_>,
    facts: &Facts,
    target: InitTarget,
) -> Result<(), RetryError> {
    let plan = bootstrap.plan();
    // `--found` sets this option.
    let ignores_unreachable_nodes = bootstrap.options.ignores_unreachable_nodes;

    let tls = facts.expected.agent_tls()?;
    let mut replies = block_on(membership_query::ask_all(&tls, plan))?;
    let pool_node = block_on(membership_query::ask_for_pool_node(&tls, plan))?;
    if let Ok(Some(name)) = &pool_node {
        replies.push(MembershipReply::from_veto(POOLS_SOURCE, veto_by_pool_node(name)));
    }
    let mut vetoes = StoredVetoes::read(plan)?;
    let all_answered = membership_query::all_answered(plan, &replies);
    vetoes.update(plan, &replies, all_answered)?;
    // A worker need not answer, unless it has shown signs of belonging to a cluster.
    for reply in &mut replies {
        reply.must_answer |= vetoes.must_answer(&reply.node);
    }
    let may_have_other_nodes = !plan.peers.is_empty() || !plan.pools.is_empty();
    let no_peer_answered = may_have_other_nodes && replies.iter().all(|reply| reply.membership.is_err());

    // This host's state counts like any other node's, except that its own unfinished `kubeadm init` is no veto.
    let is_resuming_init = bootstrap.unfinished_operations.kubeadm == Some(Operation::Init);
    if !is_resuming_init {
        replies.push(reply_for_this_host(bootstrap)?);
    }

    // A veto in the current replies takes precedence over a remembered one, and `reason_not_to_init` reports it.
    let has_current_veto = replies.iter().any(|reply| reply.veto_against(target).is_some());
    if !has_current_veto && let Some(reason) = describe_remembered_veto(target, &vetoes, &replies, all_answered) {
        return Err(RetryError::Transient(reason));
    }

    if let Some(reason) = reason_not_to_init(target, &replies, ignores_unreachable_nodes) {
        return Err(RetryError::Transient(reason));
    }

    if let Err(error) = pool_node {
        return Err(RetryError::Transient(format!(
            "this host's agent cannot tell yet whether a pool has nodes from an earlier cluster: {error}"
        )));
    }

    // If this is the only control plane and etcd member, the tests above pass without any reply. Then only the
    // cluster's age shows whether it is new.
    if no_peer_answered && !is_resuming_init && !ignores_unreachable_nodes {
        require_recent_first_render(bootstrap)?;
    }
    Ok(())
}

/// Returns this host's own state, in the form of another node's reply.
fn reply_for_this_host(bootstrap: &Bootstrap<'_>) -> Result<MembershipReply, RetryError> {
    let assumed_phase = None;
    let facts = Facts::new(ExpectedState::from_bundle(bootstrap.bundle.clone(), assumed_phase));
    let state = facts.membership_state()?;
    Ok(MembershipReply {
        node: "this host".to_owned(),
        must_answer: true,
        membership: Ok(state),
    })
}

/// Describes a veto that this host remembers or, failing that, one that another node remembers.
fn describe_remembered_veto(
    target: InitTarget,
    vetoes: &StoredVetoes,
    replies: &[MembershipReply],
    all_answered: bool,
) -> Option<String> {
    // A remembered veto counts only while some node does not answer, which a pool's node never does.
    let counts = |veto: &String| !all_answered || is_veto_by_pool_node(veto);
    let describe = |host: &str, veto: &str| {
        format!(
            "the cluster already exists, but this host cannot reach it: {veto}, as was reported earlier to {host}. No \
             new cluster is initialised while any node may still belong to it. To abandon the existing cluster, \
             run `joinwright-agent reset --local` on {host}"
        )
    };

    if let Some(veto) = vetoes.veto_against(target).filter(counts) {
        return Some(describe("this host", &veto));
    }
    for reply in replies {
        if let Ok(state) = &reply.membership
            && let Some(veto) = &state.remembered_veto
            && counts(veto)
        {
            return Some(describe(&reply.node, veto));
        }
    }
    None
}

/// Returns `Ok` if the cluster file was first rendered so recently that the cluster can be assumed to be new.
fn require_recent_first_render(bootstrap: &Bootstrap<'_>) -> Result<(), RetryError> {
    let first_rendered_at = first_render_time(bootstrap)?;
    if OffsetDateTime::now_utc() - first_rendered_at > MAX_NEW_CLUSTER_AGE {
        return Err(RetryError::Transient(format!(
            "this host cannot tell whether a cluster exists: no other node answers, and the cluster file was first \
             rendered more than a day ago, at {}. Start the agent or `bootstrap` on another listed node. If you are \
             sure that no cluster exists, pass --found",
            format_timestamp(first_rendered_at)
        )));
    }
    Ok(())
}

/// Returns when the cluster file was first rendered, which is when the agents' CA was created.
fn first_render_time(bootstrap: &Bootstrap<'_>) -> Result<OffsetDateTime> {
    let pem = bootstrap
        .bundle
        .file_content(&format!("{AGENT_PKI}/ca.crt"))
        .context("the bundle lacks the agents' CA")?;
    // A certificate is valid from `BACKDATING` before its creation.
    Ok(Certificate::from_pem(pem)?.not_before + BACKDATING)
}

/// Returns `Ok` if etcd holds no Kubernetes cluster. A cluster's data can outlive all of its control planes.
pub fn require_no_cluster_in_etcd(bootstrap: &Bootstrap<'_>, facts: &Facts) -> Result<(), RetryError> {
    match etcd_holds_a_cluster(bootstrap, facts) {
        Ok(false) => Ok(()),
        Ok(true) if matches!(facts.etcd_restore(), Ok(Some(_))) => Err(RetryError::Transient(
            "the cluster already exists, but this host cannot reach it: etcd holds its restored data. If no control \
             plane is left, run `bootstrap` again with --repair"
                .to_owned(),
        )),
        Ok(true) => Err(RetryError::Transient(format!(
            "the cluster already exists, but this host cannot reach it: etcd holds its data. If no control plane is \
             left, and etcd is not stacked, run `kubeadm init --config {KUBEADM_CONFIG}` on this host"
        ))),
        Err(_) if bootstrap.options.ignores_unreachable_nodes => Ok(()),
        Err(error) => Err(RetryError::Transient(format!(
            "this host cannot tell whether etcd holds a cluster (if you are sure that it holds none, pass --found): \
             {error:#}"
        ))),
    }
}

fn etcd_holds_a_cluster(bootstrap: &Bootstrap<'_>, facts: &Facts) -> Result<bool> {
    if bootstrap.plan().etcd.mode == EtcdMode::Stacked {
        // A stacked member only runs as part of a Kubernetes cluster.
        return Ok(facts.etcd_endpoint_statuses().is_ok());
    }
    let credentials = facts.etcd_credentials()?;
    membership::has_kubernetes_data(facts.etcd_replies()?, &credentials)
}
