//! What `check` reports.

use serde::{Deserialize, Serialize};

/// The `schema` of every JSON result. Fields may be added within one schema.
pub const SCHEMA: u32 = 1;
/// How the summary of a waived finding begins.
pub const WAIVED: &str = "waived: ";

words! {
    /// In rising order of concern.
    Status, "status" {
        Skip = "skip",
        Pass = "pass",
        Warn = "warn",
        Unknown = "unknown",
        Fail = "fail",
    }
}

words! {
    Phase, "phase" {
        PreJoin = "pre-join",
        PostJoin = "post-join",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub id: String,
    pub status: Status,
    pub summary: String,
    pub evidence: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub node: String,
    pub phase: Phase,
    pub status: Status,
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn new(node: String, phase: Phase, findings: Vec<Finding>) -> Self {
        let status = findings
            .iter()
            .map(|finding| finding.status)
            .max()
            .unwrap_or(Status::Skip);
        Self {
            schema: SCHEMA,
            node,
            phase,
            status,
            findings,
        }
    }
}

/// Where an agent gives the operator its `Latest`.
pub const ROUTE: &str = "/v1/report";

/// The body of a request to `ROUTE`. It may be empty, and an agent may ignore it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Query {
    /// Run every check now. The answer comes at once, and names the round to wait for in `fresh_round`.
    pub fresh: bool,
}

/// What the service has to say.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Latest {
    pub node: String,
    /// Of the installed bundle.
    pub generation: u64,
    /// `None` before the first round of checks, and during `bootstrap`.
    pub report: Option<Report>,
    /// Since the report's round began.
    pub age_seconds: u64,
    /// Since the slow checks last ran. Most rounds only repeat their findings.
    pub slow_checks_age_seconds: Option<u64>,
    /// No round has ended for far longer than the interval, or since the bundle changed.
    pub is_stale: bool,
    /// The number of the report's round.
    pub round: Option<u64>,
    /// The round that will answer `Query::fresh`. `None` if the agent cannot start one.
    pub fresh_round: Option<u64>,
}

/// For those who cannot see the agent's own list.
pub fn check_ids() -> impl Iterator<Item = &'static str> {
    include_str!("check-ids.txt")
        .lines()
        .filter(|line| !line.starts_with('#') && !line.is_empty())
}
