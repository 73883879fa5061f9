//! Groups the nodes' findings (the results of their checks), so that a problem that many nodes share is shown once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use joinwright_model::names::NodeName;
use joinwright_model::report::{Finding, Status};
use serde::Serialize;

use super::node_status::{BundleState, NodeStatus, ReportState};
use crate::agent_client::FreshReportFailure;
use crate::config::Cluster;

/// A finding that one or more nodes have, with the same status, check and summary.
#[derive(Serialize)]
pub struct SharedProblem {
    /// The first node's finding, with that node's evidence and advice.
    #[serde(flatten)]
    pub finding: Finding,
    pub nodes: Vec<NodeName>,
}

/// Lists the problems of all nodes, the most severe first.
pub fn group_findings(statuses: &[NodeStatus], agent_port: u16) -> Vec<SharedProblem> {
    let mut problems = BTreeMap::new();
    for node in statuses {
        let mut findings = match &node.report {
            Some(report) => report.findings.clone(),
            None => Vec::new(),
        };
        findings.retain(|finding| finding.status > Status::Pass);
        findings.extend(agent_finding(node, agent_port));
        findings.extend(bundle_finding(node));

        for finding in findings {
            // The map is sorted by this key, so the most severe status comes first.
            let key = (Reverse(finding.status), finding.id.clone(), finding.summary.clone());
            let problem = problems.entry(key).or_insert(SharedProblem {
                finding,
                nodes: Vec::new(),
            });
            problem.nodes.push(node.name.clone());
        }
    }
    problems.into_values().collect()
}

/// Adds the problem that the pools' nodes are missing from the result, because no control plane has listed them.
pub fn add_unlisted_pools(problems: &mut Vec<SharedProblem>, cluster: &Cluster, reason: &str) {
    problems.push(SharedProblem {
        finding: finding(
            "pools",
            Status::Unknown,
            &format!("no control plane's agent can list the pools' nodes: {reason}"),
            "Check that the control planes have joined, have their latest bundles, and run joinwright-agent.",
        ),
        nodes: cluster
            .pools
            .iter()
            .map(|pool| pool.identity.name.bundle_name())
            .collect(),
    });
    problems.sort_by_key(|problem| Reverse(problem.finding.status));
}

/// A finding for a node whose agent gave no current report.
fn agent_finding(node: &NodeStatus, agent_port: u16) -> Option<Finding> {
    let unknown = |summary: &str, advice: &str| Some(finding("agent", Status::Unknown, summary, advice));
    match node.status {
        ReportState::Current(_) => None,
        ReportState::Unreachable => unknown(
            &format!("cannot get the agent's report: {}", node.error.as_ref()?),
            &format!(
                "Start joinwright-agent on that host. If you run this from outside the cluster, add your address to \
                 `network.adminSubnets`, which opens port {agent_port} to it."
            ),
        ),
        ReportState::Pending => unknown(
            "the agent has no report yet",
            "Wait until `bootstrap`, or the agent's first run of the checks, has finished.",
        ),
        ReportState::Stale(None) => unknown(
            "the agent's report is old, or is about an earlier bundle",
            "Run this again with --fresh. If that fails, read `journalctl -u joinwright-agent` on that host.",
        ),
        ReportState::Stale(Some(FreshReportFailure::Unsupported)) => unknown(
            "this release of the agent does not support --fresh",
            "Upgrade the agent, or run `joinwright-agent check` on that host.",
        ),
        ReportState::Stale(Some(FreshReportFailure::TimedOut)) => unknown(
            "the agent's checks did not finish in time",
            "Read `journalctl -u joinwright-agent` on that host.",
        ),
    }
}

/// A finding for a node whose installed bundle is not the one that was last rendered.
fn bundle_finding(node: &NodeStatus) -> Option<Finding> {
    let warning = |summary: &str, advice: &str| Some(finding("bundle", Status::Warn, summary, advice));
    match node.bundle? {
        BundleState::Current => None,
        BundleState::Outdated => warning(
            "the installed bundle is older than the last render",
            "Deliver the new bundle to that host.",
        ),
        BundleState::Newer => warning(
            "the installed bundle is newer than your lock file",
            "Get the current cluster file and lock file from whoever rendered last.",
        ),
    }
}

fn finding(id: &str, status: Status, summary: &str, advice: &str) -> Finding {
    Finding {
        id: id.to_owned(),
        status,
        summary: summary.to_owned(),
        evidence: Vec::new(),
        advice: Some(advice.to_owned()),
    }
}
