//! A run of `joinwright-agent check`, and assertions on its report.

use std::fmt;

use joinwright_model::report::{Finding, Report, Status};

use crate::Ran;

/// What the machine under the lab and its load decide, and may rightly warn of, or not have measured yet.
pub const MACHINE: &[&str] = &[
    "kernel.cgroups",
    "kernel.version",
    "host.clock",
    "etcd.fsync",
    "etcd.round-trip",
    "etcd.churn",
];
/// They warn, or wait, until a test has joined every planned node, and given it a pod network.
pub const FORMING: &[&str] = &["cluster.cni", "cluster.node", "cluster.nodes"];

/// The only reasons for which a clean report may skip a check: it is not for this host's roles, or not for this phase.
const DOES_NOT_APPLY: &[&str] = &[
    "this host runs no kubelet",
    "this host is not a control plane",
    "this host runs no etcd",
    "this host has no etcd to talk to",
    "this host is not configured to take snapshots",
    "this host's role needs none",
    "on a control plane, the etcd checks show this",
    "nothing on this host lists etcd's endpoints",
    "no such traffic is known for this host",
    "this host filters nothing",
    "there is no other node",
    "the node has joined",
    "the node has not joined",
    "etcd has not been started yet",
    "etcd is not set up here yet",
    "there is no cluster yet, since this node has still to run `kubeadm init`",
];

pub struct Checked {
    pub code: Option<i32>,
    pub report: Report,
    /// The checks and families that `--only` named.
    chosen: Vec<String>,
    allowed: Vec<&'static str>,
}

fn is_among(finding: &Finding, check_or_family: &str) -> bool {
    finding.id == check_or_family || finding.id.split('.').next() == Some(check_or_family)
}

fn text_of(finding: &Finding) -> String {
    let lines = [&finding.summary]
        .into_iter()
        .chain(&finding.evidence)
        .chain(&finding.advice);
    format!(
        "{} {}: {}",
        finding.status,
        finding.id,
        joinwright_model::join(lines, "\n    ")
    )
}

impl fmt::Display for Checked {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            formatter,
            "{}, {}: exit {:?}",
            self.report.node, self.report.phase, self.code
        )?;
        self.problems()
            .try_for_each(|finding| writeln!(formatter, "{}", text_of(finding)))
    }
}

impl Checked {
    #[track_caller]
    pub(crate) fn of(ran: &Ran, arguments: &str) -> Self {
        let report = serde_json::from_value(ran.json()).unwrap_or_else(|error| panic!("{error}: {ran}"));
        let only = arguments.split(' ').skip_while(|word| *word != "--only").nth(1);
        let chosen = only
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(str::to_owned)
            .collect();
        Self {
            code: ran.code,
            report,
            chosen,
            allowed: Vec::new(),
        }
    }

    /// Lets these checks, or families, warn or be skipped. None of them may fail, or be unknown.
    pub fn allowing(mut self, checks: &[&'static str]) -> Self {
        self.allowed.extend(checks);
        self
    }

    fn is_allowed(&self, finding: &Finding) -> bool {
        finding.status <= Status::Warn && self.allowed.iter().any(|name| is_among(finding, name))
    }

    pub fn problems(&self) -> impl Iterator<Item = &Finding> {
        self.report
            .findings
            .iter()
            .filter(|finding| finding.status > Status::Pass && !self.is_allowed(finding))
    }

    /// Checks that should have looked, and did not. One may give way to a problem among `causes`.
    fn not_run(&self, causes: &[&str]) -> Vec<String> {
        let is_explained = |finding: &Finding| {
            let gives_way = finding
                .summary
                .strip_suffix(" reports the cause")
                .is_some_and(|cause| causes.contains(&cause));
            // With a bundle, there is nothing to discover.
            gives_way || finding.id == "host.discovery" || DOES_NOT_APPLY.contains(&finding.summary.as_str())
        };
        let skipped = self
            .report
            .findings
            .iter()
            .filter(|finding| finding.status == Status::Skip);
        let mut lines: Vec<_> = skipped
            .filter(|finding| !self.is_allowed(finding) && !is_explained(finding))
            .map(text_of)
            .collect();
        for name in &self.chosen {
            let has_looked =
                |finding: &Finding| finding.status != Status::Skip || finding.summary.ends_with(" reports the cause");
            if !self
                .report
                .findings
                .iter()
                .any(|it| is_among(it, name) && (has_looked(it) || self.is_allowed(it)))
            {
                lines.push(format!("every check of {name} was skipped"));
            }
        }
        lines
    }

    #[track_caller]
    pub fn finding(&self, id: &str) -> &Finding {
        self.report
            .findings
            .iter()
            .find(|finding| finding.id == id)
            .unwrap_or_else(|| panic!("no {id} in: {self}"))
    }

    /// Asserts the status of one finding, and that its summary, evidence or advice holds each text.
    #[track_caller]
    pub fn finds(self, id: &str, status: Status, texts: &[&str]) -> Self {
        let (finding, all) = (self.finding(id), text_of(self.finding(id)));
        assert!(
            finding.status == status && texts.iter().all(|text| all.contains(text)),
            "wanted {status} with {texts:?}:\n{all}\n{self}"
        );
        self
    }

    /// Asserts that these checks have something to report and no other has, that every check which applies has run,
    /// and that the exit code agrees.
    #[track_caller]
    pub fn only(self, ids: &[&str]) -> Self {
        let (mut found, mut wanted): (Vec<_>, _) = (
            self.problems().map(|finding| finding.id.as_str()).collect(),
            ids.to_vec(),
        );
        found.sort_unstable();
        wanted.sort_unstable();
        assert_eq!(found, wanted, "{self}");
        assert_eq!(self.not_run(ids), [""; 0], "{self}");
        let code = match self.report.status {
            Status::Fail => 1,
            Status::Unknown => 3,
            _ => 0,
        };
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn is_clean(self) -> Self {
        self.only(&[])
    }
}
