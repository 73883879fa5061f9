//! The etcd cluster whose members this host may change, and the queries that joins and removals share.

use anyhow::{Result, bail};
use joinwright_model::net::EtcdUrl;
use joinwright_model::plan::Etcd;

use super::lock::{LockHolder, LockPurpose, MembershipLock};
use crate::bundle::Bundle;
use crate::etcd::Member;
use crate::etcd::cluster_status::ClusterStatus;
use crate::etcd::data_report::EtcdDataReport;
use crate::etcd::endpoint_status::EndpointReply;
use crate::etcd::gateway::Gateway;
use crate::etcd::query::query_endpoints;
use crate::host::network::https::Credentials;

/// Gives the current state of the cluster and of this host. Nothing is cached between calls.
pub trait ClusterStateReader {
    /// Queries each etcd endpoint for its status.
    fn query_endpoints(&self) -> Result<Vec<EndpointReply>>;

    /// Asks the agent on the member's host which etcd data that host has. The error says why there is no report.
    fn request_data_report(&self, member: &Member) -> Result<EtcdDataReport, String>;

    /// Whether the URL's address belongs to this host, and to no other.
    fn is_on_this_host(&self, url: &EtcdUrl) -> bool;
}

/// An etcd cluster whose members this host may change. That excludes an external etcd, which joinwright does not run.
pub struct ManagedCluster {
    /// The name of this host's node.
    pub node_name: String,
    /// The etcd settings from the bundle, or from the host's files if there is no bundle.
    pub etcd: Etcd,
    /// The files that `joinwright render` made for this node, if they are installed.
    pub bundle: Option<Bundle>,
    pub credentials: Credentials,
    pub state_reader: Box<dyn ClusterStateReader>,
}

impl ManagedCluster {
    /// Queries every endpoint, which takes seconds if one does not answer. Fails if a voter's JSON gateway is unusable.
    pub fn query_status(&self) -> Result<ClusterStatus> {
        let replies = self.state_reader.query_endpoints()?;
        let status = ClusterStatus::from_replies_or_explain(&replies)?;

        let gateway_error = status
            .voters()
            .find_map(|voter| voter.endpoint_status()?.gateway_error.as_ref());
        if let Some(error) = gateway_error {
            bail!("etcd's JSON gateway is off or refuses this host ({error}). Use etcdctl to change etcd's members");
        }
        Ok(status)
    }

    /// Queries again only the endpoints that answered in `earlier`, and keeps the errors of the others.
    ///
    /// This does not wait for dead endpoints to time out, so the result is still fresh when it returns.
    pub(super) fn refresh_status(&self, earlier: &ClusterStatus) -> Result<ClusterStatus> {
        let mut answering_urls = Vec::new();
        let mut failed_replies = Vec::new();
        for reply in earlier
            .member_statuses
            .iter()
            .filter_map(|member| member.reply.as_ref())
        {
            if reply.status.is_ok() {
                answering_urls.push(reply.url.clone());
            } else {
                failed_replies.push(reply.clone());
            }
        }

        let mut replies = query_endpoints(&answering_urls, &self.credentials)?;
        replies.extend(failed_replies);
        let status = ClusterStatus::from_replies_or_explain(&replies)?;
        if status.cluster_id != earlier.cluster_id {
            bail!("etcd's endpoints report a different cluster id than a moment ago");
        }
        Ok(status)
    }

    /// Returns a client for the voters that are live in `status`.
    pub(super) fn client_for_live_voters(&self, status: &ClusterStatus) -> Gateway {
        Gateway::new(status, &self.credentials)
    }

    /// Tries once to take the membership lock, which allows one change of members at a time in the whole cluster.
    ///
    /// The inner error is the lock's current holder.
    pub(super) fn try_lock(
        &self,
        status: &ClusterStatus,
        purpose: LockPurpose,
    ) -> Result<Result<MembershipLock, LockHolder>> {
        MembershipLock::try_acquire(
            self.client_for_live_voters(status),
            &LockHolder::new(&self.node_name, purpose),
        )
    }

    /// Tries once to take the membership lock before a member is added. The error is the reason to wait.
    pub(super) fn try_lock_for_join(&self, status: &ClusterStatus) -> Result<MembershipLock, String> {
        match self.try_lock(status, LockPurpose::Join) {
            Ok(Ok(lock)) => Ok(lock),
            Ok(Err(holder)) => Err(holder.to_string()),
            Err(error) => Err(format!("{error:#}")),
        }
    }

    /// Tries once to take the membership lock before this host's member restarts. The inner error is its holder.
    pub fn try_lock_for_restart(&self) -> Result<Result<MembershipLock, LockHolder>> {
        self.try_lock(&self.query_status()?, LockPurpose::Restart)
    }

    /// Tries once to take the membership lock before `kubeadm join` adds this host's member. The error is the reason
    /// to wait.
    pub fn try_lock_for_kubeadm_join(&self) -> Result<MembershipLock, String> {
        let status = self.query_status().map_err(|error| format!("{error:#}"))?;
        self.try_lock_for_join(&status)
    }
}

/// Whether Kubernetes has stored anything in this etcd, under its default prefix.
pub fn has_kubernetes_data(replies: &[EndpointReply], credentials: &Credentials) -> Result<bool> {
    let status = ClusterStatus::from_replies_or_explain(replies)?;
    let namespace = Gateway::new(&status, credentials).get("/registry/namespaces/kube-system")?;
    Ok(namespace.is_some())
}
