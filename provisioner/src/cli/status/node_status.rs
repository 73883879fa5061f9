//! Works out the state of one node from its agent's reply.

use std::cmp::Ordering;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use joinwright_common::pki::CertificateAuthority;
use joinwright_model::names::{NodeName, Roles};
use joinwright_model::plan::ClusterNode;
use joinwright_model::report::{CAUSE_SUFFIX, Finding, NOT_COMPARED_PREFIX, Report, ReportRequest, Status};
use serde::{Serialize, Serializer};

use crate::agent_client::{AgentReply, FreshReportFailure, fetch_reports};
use crate::config::Cluster;
use crate::state::lock::LockFile;

/// Asks the nodes' agents for their reports. `timeout` is for each request.
pub async fn fetch(
    nodes: &[ClusterNode],
    lock: &LockFile,
    cluster: &Cluster,
    agent_ca: &CertificateAuthority,
    timeout: Duration,
    request: &ReportRequest,
) -> Result<Vec<NodeStatus>> {
    let replies = fetch_reports(nodes, cluster.agent.port, agent_ca, timeout, request).await?;
    let rendered_generation = |node: &ClusterNode| lock.generation_of(&cluster.bundle_name_of(&node.name));
    let statuses = nodes.iter().zip(replies);
    Ok(statuses
        .map(|(node, reply)| NodeStatus::new(node, rendered_generation(node), reply))
        .collect())
}

/// One row of the status table, and one entry of `nodes` in the JSON. A field is `None` where it is not known.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: NodeName,
    pub address: IpAddr,
    pub roles: Roles,
    pub status: ReportState,
    pub bundle: Option<BundleState>,
    /// Whether the node has its latest bundle, and the `drift` checks find that what runs agrees with it.
    pub in_effect: Option<bool>,
    /// The generation of the installed bundle: a version number that rises whenever the bundle changes.
    pub generation: Option<u64>,
    /// The age of the report.
    pub age_seconds: Option<u64>,
    /// The time since the slow checks last ran. The agent runs them less often than the others.
    pub slow_checks_age_seconds: Option<u64>,
    /// Why the agent could not be reached.
    pub error: Option<String>,
    /// The results of the agent's latest checks of its host.
    pub report: Option<Report>,
}

impl NodeStatus {
    /// Builds the status from the agent's reply. `rendered_generation` is the generation of the node's last rendered
    /// bundle, from the lock file.
    fn new(node: &ClusterNode, rendered_generation: u64, reply: Result<AgentReply, String>) -> Self {
        let mut status = Self {
            name: node.name.clone(),
            address: node.addresses.primary(),
            roles: node.roles.clone(),
            status: ReportState::Unreachable,
            bundle: None,
            in_effect: None,
            generation: None,
            age_seconds: None,
            slow_checks_age_seconds: None,
            error: None,
            report: None,
        };
        match reply {
            Ok(reply) => status.fill_from_reply(reply, rendered_generation),
            Err(error) => status.error = Some(error),
        }
        status
    }

    fn fill_from_reply(&mut self, reply: AgentReply, rendered_generation: u64) {
        let AgentReply {
            latest,
            fresh_report_failure,
        } = reply;
        self.generation = Some(latest.generation);
        self.bundle = Some(match latest.generation.cmp(&rendered_generation) {
            Ordering::Less => BundleState::Outdated,
            Ordering::Equal => BundleState::Current,
            Ordering::Greater => BundleState::Newer,
        });
        self.slow_checks_age_seconds = latest.slow_checks_age_seconds;

        let Some(report) = latest.report else {
            self.status = ReportState::Pending;
            return;
        };
        self.status = if latest.is_stale || fresh_report_failure.is_some() {
            ReportState::Stale(fresh_report_failure)
        } else {
            ReportState::Current(report.status)
        };
        self.age_seconds = Some(latest.age_seconds);
        if matches!(self.bundle, Some(BundleState::Outdated)) {
            self.in_effect = Some(false);
        } else if matches!(self.status, ReportState::Current(_)) {
            self.in_effect = is_in_effect(&report);
        }
        self.report = Some(report);
    }
}

/// Returns `None` before the join, for an agent that is too old to compare what runs, and if a check could not tell.
fn is_in_effect(report: &Report) -> Option<bool> {
    let drift: Vec<_> = report
        .findings
        .iter()
        .filter(|finding| finding.id.starts_with("drift."))
        .collect();
    if drift
        .iter()
        .any(|finding| matches!(finding.status, Status::Warn | Status::Fail))
    {
        return Some(false);
    }
    // A check that could not tell may also be skipped.
    let is_undecided = |finding: &&Finding| {
        finding.status == Status::Unknown
            || finding.summary.ends_with(CAUSE_SUFFIX)
            || finding.summary.starts_with(NOT_COMPARED_PREFIX)
    };
    let has_compared = drift
        .iter()
        .any(|finding| finding.id == "drift.services" && finding.status == Status::Pass);
    (has_compared && !drift.iter().any(is_undecided)).then_some(true)
}

/// Whether a node has a current report.
#[derive(Clone, Copy)]
pub enum ReportState {
    /// The request to the agent failed.
    Unreachable,
    /// The agent has no report yet.
    Pending,
    /// The report is out of date. If `--fresh` was given, the field says why the agent gave no fresh report.
    Stale(Option<FreshReportFailure>),
    /// The report is current, and has this status.
    Current(Status),
}

impl ReportState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Pending => "pending",
            Self::Stale(_) => "stale",
            Self::Current(status) => status.as_str(),
        }
    }
}

impl Serialize for ReportState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// How a node's installed bundle compares with the one that the lock file records.
#[derive(Clone, Copy)]
pub enum BundleState {
    Outdated,
    Current,
    Newer,
}

impl BundleState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Outdated => "outdated",
            Self::Current => "current",
            Self::Newer => "newer",
        }
    }
}

impl Serialize for BundleState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
