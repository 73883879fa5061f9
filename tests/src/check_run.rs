//! A run of `joinwright-agent check`, and assertions on its report.

use std::fmt;

use joinwright_model::report::{Finding, Report, Status};

use crate::CommandOutput;

/// The checks whose result depends on the machine that runs the tests, and on its load. They may rightly warn, or have
/// no measurement yet.
pub const MACHINE_DEPENDENT_CHECKS: &[&str] = &[
    "kernel.cgroups",
    "kernel.version",
    "host.clock",
    "etcd.fsync",
    "etcd.round-trip",
    "etcd.churn",
];

/// The checks that warn, or are skipped, until every node of the cluster file has joined and has a pod network.
pub const INCOMPLETE_CLUSTER_CHECKS: &[&str] = &["cluster.cni", "cluster.node", "cluster.nodes"];

/// The reasons for which a clean report may skip a check, in the agent's exact words. Each says that the check does
/// not apply to this host's roles, or does not apply yet or any more.
const DOES_NOT_APPLY: &[&str] = &[
    "this host runs no kubelet",
    "this host is in no pool",
    "this host is not a control plane",
    "this host runs no etcd",
    "this host has no etcd to talk to",
    "this host is not configured to take snapshots",
    "this host's roles need no further programs",
    "on a control plane, the etcd checks show this",
    "nothing on this host lists etcd's endpoints",
    "no such traffic is known for this host",
    "this host filters nothing",
    "there is no other node",
    "the cluster has no virtual address",
    "the bundle has no manifest",
    "the node has joined",
    "the node has not joined",
    "etcd has not been started yet",
    "etcd is not set up here yet",
    "there is no cluster yet, since this node has still to run `kubeadm init`",
];

/// How a `drift` check says that it needs a control plane's agent.
const NEEDS_ANOTHER_AGENT: &str = "not fully compared: no control plane's agent";

/// The exit code and the report of one run of `joinwright-agent check`.
///
/// The report has a *finding* for each check, which is that check's result. A *family* is all checks whose ids have
/// the same first part, such as `etcd`.
pub struct CheckRun {
    /// The exit code, or `None` if a signal ended the command.
    pub code: Option<i32>,
    pub report: Report,
    /// The checks and families that `--only` named.
    selected: Vec<String>,
    /// The checks and families that may warn or be skipped.
    allowed: Vec<&'static str>,
    /// Whether `--skip peer` was given, as in a cluster without agents.
    skips_peers: bool,
}

impl fmt::Display for CheckRun {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { node, phase, .. } = &self.report;
        writeln!(formatter, "{node}, {phase}: exit {:?}", self.code)?;
        for finding in self.problems() {
            writeln!(formatter, "{}", describe(finding))?;
        }
        Ok(())
    }
}

impl CheckRun {
    /// Parses the output of `joinwright-agent check -o json`, which was run with `arguments`.
    #[track_caller]
    pub(crate) fn parse(output: &CommandOutput, arguments: &str) -> Self {
        let report = serde_json::from_value(output.json()).unwrap_or_else(|error| panic!("{error}: {output}"));
        let value_of_only = arguments.split(' ').skip_while(|word| *word != "--only").nth(1);
        let selected = match value_of_only {
            Some(list) => list.split(',').map(str::to_owned).collect(),
            None => Vec::new(),
        };
        Self {
            code: output.code,
            report,
            selected,
            allowed: Vec::new(),
            skips_peers: arguments.contains("--skip peer"),
        }
    }

    /// Lets these checks, or families, warn or be skipped. They still must not fail or be unknown.
    pub fn allowing(mut self, checks: &[&'static str]) -> Self {
        self.allowed.extend(checks);
        self
    }

    /// Returns the findings that warn, fail or are unknown, except for the allowed warnings.
    pub fn problems(&self) -> impl Iterator<Item = &Finding> {
        self.report
            .findings
            .iter()
            .filter(|finding| finding.status > Status::Pass && !self.is_allowed(finding))
    }

    /// Returns the finding of the check `id`, and panics if there is none.
    #[track_caller]
    pub fn finding(&self, id: &str) -> &Finding {
        self.report
            .findings
            .iter()
            .find(|finding| finding.id == id)
            .unwrap_or_else(|| panic!("no {id} in: {self}"))
    }

    /// Asserts the status of one finding, and that its summary, evidence or advice contains each of `texts`.
    #[track_caller]
    pub fn assert_finding(self, id: &str, status: Status, texts: &[&str]) -> Self {
        let finding = self.finding(id);
        let description = describe(finding);
        let has_all_texts = texts.iter().all(|text| description.contains(text));
        assert!(
            finding.status == status && has_all_texts,
            "expected {status} with {texts:?}:\n{description}\n{self}"
        );
        self
    }

    /// Asserts that exactly the checks `ids` report a problem, that every check which applies has run, and that the
    /// exit code agrees with the report.
    #[track_caller]
    pub fn assert_only_problems(self, ids: &[&str]) -> Self {
        let mut actual_ids: Vec<_> = self.problems().map(|finding| finding.id.as_str()).collect();
        let mut expected_ids = ids.to_vec();
        actual_ids.sort_unstable();
        expected_ids.sort_unstable();
        assert_eq!(actual_ids, expected_ids, "{self}");

        let skips = self.unexpected_skips(ids);
        assert!(skips.is_empty(), "unexpectedly skipped: {skips:?}\n{self}");

        let expected_code = match self.report.status {
            Status::Fail => 1,
            Status::Unknown => 3,
            _ => 0,
        };
        assert_eq!(self.code, Some(expected_code), "{self}");
        self
    }

    /// Asserts that no check reports a problem, that every check which applies has run, and that the exit code agrees.
    #[track_caller]
    pub fn assert_clean(self) -> Self {
        self.assert_only_problems(&[])
    }

    fn is_allowed(&self, finding: &Finding) -> bool {
        finding.status <= Status::Warn && self.allowed.iter().any(|name| belongs_to(finding, name))
    }

    /// Describes the checks that should have run, but were skipped.
    fn unexpected_skips(&self, expected_problems: &[&str]) -> Vec<String> {
        let mut skips = Vec::new();
        for finding in &self.report.findings {
            if finding.status == Status::Skip && !self.may_be_skipped(finding, expected_problems) {
                skips.push(describe(finding));
            }
        }

        // A test that selects checks with `--only` proves nothing if none of them applies.
        for name in &self.selected {
            if !self.has_run_or_is_allowed(name) {
                skips.push(format!("every check of {name} was skipped"));
            }
        }
        skips
    }

    /// Whether a check was skipped for a good reason, such as that a check in `expected_problems` reports the cause.
    fn may_be_skipped(&self, finding: &Finding, expected_problems: &[&str]) -> bool {
        let has_expected_cause = cause_of_skip(finding).is_some_and(|cause| expected_problems.contains(&cause));
        // This check discovers the node's settings on a host without a rendered bundle, and is skipped otherwise.
        let is_discovery = finding.id == "host.discovery";
        let does_not_apply = DOES_NOT_APPLY.contains(&finding.summary.as_str());
        let needs_peer = self.skips_peers && finding.summary.starts_with(NEEDS_ANOTHER_AGENT);
        self.is_allowed(finding) || has_expected_cause || is_discovery || does_not_apply || needs_peer
    }

    /// Whether this check, or any check of this family, has run or is allowed to be skipped.
    ///
    /// A check that was skipped because another check reports the cause counts as having run.
    fn has_run_or_is_allowed(&self, check_or_family: &str) -> bool {
        self.report.findings.iter().any(|finding| {
            let has_run = finding.status != Status::Skip || cause_of_skip(finding).is_some();
            belongs_to(finding, check_or_family) && (has_run || self.is_allowed(finding))
        })
    }
}

fn belongs_to(finding: &Finding, check_or_family: &str) -> bool {
    let family = finding.id.split('.').next();
    finding.id == check_or_family || family == Some(check_or_family)
}

/// If a finding was skipped because another check reports the cause, returns that check's id.
fn cause_of_skip(finding: &Finding) -> Option<&str> {
    finding.summary.strip_suffix(" reports the cause")
}

/// Returns a finding's status, id, summary, evidence and advice as one text.
fn describe(finding: &Finding) -> String {
    let lines = [&finding.summary]
        .into_iter()
        .chain(&finding.evidence)
        .chain(&finding.advice);
    let text = joinwright_model::join(lines, "\n    ");
    format!("{} {}: {text}", finding.status, finding.id)
}
