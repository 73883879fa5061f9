//! The results of the agent's checks, and the request with which the provisioner fetches them from an agent.

use serde::{Deserialize, Serialize};

/// The value of `schema` in every JSON result. Fields may be added without changing it.
pub const SCHEMA_VERSION: u32 = 1;
/// Starts a finding's summary if the user has waived the check, which means that they accept its problem.
pub const WAIVED_PREFIX: &str = "waived: ";
/// Ends the summary of a check that is skipped in favour of another, and follows that other check's id.
pub const CAUSE_SUFFIX: &str = " reports the cause";
/// Starts the summary of a `drift` check that is skipped because it found no difference, but could not see everything.
pub const NOT_COMPARED_PREFIX: &str = "not fully compared: ";

string_enum! {
    /// The result of a check, ordered from the least severe to the most severe.
    pub enum Status("status") {
        Skip = "skip",
        Pass = "pass",
        Warn = "warn",
        /// The check could not determine the answer.
        Unknown = "unknown",
        Fail = "fail",
    }
}

string_enum! {
    /// Whether the checks treat the node as one that is about to join, or as one that has joined.
    pub enum Phase("phase") {
        PreJoin = "pre-join",
        PostJoin = "post-join",
    }
}

/// What one check found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// The check's id, such as `identity.hostname`.
    pub id: String,
    pub status: Status,
    /// The result in one line.
    pub summary: String,
    /// The observations that support the summary.
    pub evidence: Vec<String>,
    /// How to fix the problem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

/// The findings from one run of the checks on one node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub node: String,
    pub phase: Phase,
    /// The most severe status among the findings.
    pub status: Status,
    pub findings: Vec<Finding>,
}

impl Report {
    /// Creates a report, and derives its status from the findings.
    pub fn new(node: String, phase: Phase, findings: Vec<Finding>) -> Self {
        let worst_status = findings.iter().map(|finding| finding.status).max();
        Self {
            schema: SCHEMA_VERSION,
            node,
            phase,
            status: worst_status.unwrap_or(Status::Skip),
            findings,
        }
    }
}

/// The URL path at which an agent serves its `LatestReport` to the provisioner.
pub const ROUTE: &str = "/v1/report";

/// The body of a request to `ROUTE`. The body may be empty, and an agent may ignore it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReportRequest {
    /// Asks the agent to start a run of all checks. The agent replies immediately, with the number of that run in
    /// `LatestReport::fresh_run_number`.
    pub fresh: bool,
}

/// The reply on `ROUTE`: the most recent report of the agent's service, and how old it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LatestReport {
    pub node: String,
    /// The version number of the installed bundle (the files rendered for this node). A later render has a higher one.
    pub generation: u64,
    /// It is `None` until the first run of the checks has finished, and during `joinwright-agent bootstrap`.
    pub report: Option<Report>,
    /// The time since the start of the run that produced the report.
    pub age_seconds: u64,
    /// The time since the slow checks last ran. Most runs skip them, and repeat their earlier findings.
    pub slow_checks_age_seconds: Option<u64>,
    /// Whether the report is out of date: it is much older than the check interval, or predates the installed bundle.
    pub is_stale: bool,
    /// The number of the run that produced the report.
    #[serde(rename = "round")]
    pub run_number: Option<u64>,
    /// The number of the run that will satisfy `ReportRequest::fresh`. It is `None` if the agent cannot start one.
    #[serde(rename = "freshRound")]
    pub fresh_run_number: Option<u64>,
}

/// Returns the ids of all checks, from a generated file. The provisioner needs them, but does not link the agent.
pub fn check_ids() -> impl Iterator<Item = &'static str> {
    include_str!("check-ids.txt")
        .lines()
        .filter(|line| !line.starts_with('#') && !line.is_empty())
}
