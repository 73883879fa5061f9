//! The problems that `import` reports.
//!
//! The report has one *finding* for each type of problem, with a line of evidence for each occurrence.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use joinwright_common::diff::redact_secrets;
use joinwright_model::report::Status::{self, Fail, Skip, Unknown, Warn};
use joinwright_model::report::{Finding, Phase, Report};
use joinwright_model::text_file::FileLocation;

use super::input::InputFile;

/// A message in the evidence is cut off after this many characters.
const MAX_MESSAGE_CHARS: usize = 500;

/// A type of problem, with the texts that its finding always has.
pub struct FindingType {
    id: &'static str,
    summary: &'static str,
    advice: &'static str,
}

/// Defines a constant for each `FindingType`. It also lists them all, so that a test can check that each is documented.
macro_rules! finding_types {
    ($($name:ident { $($field:ident: $text:literal,)+ })+) => {
        $(pub const $name: &FindingType = &FindingType { $($field: $text),+ };)+

        #[cfg(test)]
        const ALL_FINDING_TYPES: &[&FindingType] = &[$($name),+];
    };
}

finding_types! {
    UNREADABLE {
        id: "import.unread",
        summary: "some settings could not be read",
        advice: "Add the missing files, or make them readable, and import again.",
    }
    SYNTAX {
        id: "import.syntax",
        summary: "a file has a syntax error",
        advice: "Fix it, and import again.",
    }
    PLACEHOLDER {
        id: "import.placeholder",
        summary: "a value is a placeholder that was never filled in",
        advice: "Replace the placeholder with the real value. `import` does not expand templates or variables.",
    }
    DISAGREEMENT {
        id: "import.disagreement",
        summary: "the imported files disagree",
        advice: "Find out which value is right, and check that the cluster file has it.",
    }
    MISSING {
        id: "import.missing",
        summary: "the cluster file is not complete",
        advice: "Fill in each <missing>, or import the files that have these values.",
    }
    INVALID {
        id: "import.invalid",
        summary: "`joinwright validate` finds problems in the cluster file",
        advice: "Correct them in the cluster file.",
    }
    ASSUMED {
        id: "import.assumed",
        summary: "some values are not in the imported files, and were assumed",
        advice: "Check them in the cluster file before the first render.",
    }
    LEFT_OUT {
        id: "import.left-out",
        summary: "some settings were left out of the cluster file",
        advice: "Nodes that already run keep these settings, but new nodes will not have them.",
    }
    SKIPPED_FILE {
        id: "import.passed-over",
        summary: "some files were skipped, because import does not read their kind",
        advice: "`joinwright import --help` lists the kinds of file that it reads.",
    }
    UNSUPPORTED {
        id: "import.unsupported",
        summary: "the cluster has a setting that a cluster file cannot describe",
        advice: "Do not manage the cluster with joinwright while it has this setting.",
    }
    KUBEADM_CONFIG {
        id: "kubeadm.config",
        summary: "current releases of kubeadm refuse these settings",
        advice: "Run `kubeadm config migrate` with a release that can still read the file, and fix the rest by hand.",
    }
    ETCD_INITIAL_CLUSTER {
        id: "etcd.initial-cluster",
        summary: "etcd's initial-cluster setting is malformed, or differs between members",
        advice: "Give every member the same comma-separated list of NAME=URL, and close any open quote.",
    }
    ETCD_URLS {
        id: "etcd.urls",
        summary: "etcd refuses some of the URLs in its settings",
        advice: "Use IP addresses in the listen URLs, and write each URL as SCHEME://HOST:PORT.",
    }
    ETCD_DUPLICATE_SETTINGS {
        id: "etcd.repeats",
        summary: "some of etcd's settings are given more than once",
        advice: "Give each setting once. Since 3.4, etcd exits if one is both a flag and an environment variable.",
    }
    ETCD_TLS {
        id: "etcd.tls",
        summary: "etcd listens without TLS, so anyone who can reach it can read every Secret",
        advice: "Use https, with client certificates.",
    }
    ETCD_CONFIG {
        id: "etcd.config",
        summary: "etcd refuses or ignores some of its settings",
        advice: "Fix each setting as described in its line above.",
    }
    ETCD_CLIENTS {
        id: "etcd.clients",
        summary: "a client's list of etcd endpoints does not match etcd's members",
        advice: "List every member as an endpoint, and nothing else.",
    }
    API_SERVER_REQUIRES_LOCAL_ETCD {
        id: "etcd.coupling",
        summary: "the API server's unit requires the local etcd, so the API server stops when that one member does",
        advice: "Change the dependency to Wants=, or remove it.",
    }
    ETCD_MEMBER_INCOMPATIBLE {
        id: "etcd.adoption",
        summary: "`apply` will refuse these etcd members, because they would not work with the rendered settings",
        advice: "Change the members one at a time, or set `etcd.mode: external` and keep managing etcd yourself.",
    }
}

/// The findings so far.
#[derive(Default)]
pub struct Findings {
    by_id: BTreeMap<&'static str, Finding>,
    /// Each line of evidence with its finding's id, so that no line is added twice.
    seen_lines: BTreeSet<(&'static str, String)>,
}

impl Findings {
    /// Adds the line `LOCATION: MESSAGE` to a finding's evidence, and raises the finding's status to at least `status`.
    ///
    /// A message that may contain a secret is hidden, and only its location is shown.
    pub fn add(&mut self, finding_type: &FindingType, status: Status, location: impl Display, message: impl Display) {
        let message: String = message.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        let line = if may_contain_secret(&message) {
            format!("{location}: (hidden, since it may hold a secret)")
        } else {
            format!("{location}: {message}")
        };

        let finding = self.by_id.entry(finding_type.id).or_insert_with(|| Finding {
            id: finding_type.id.to_owned(),
            status,
            summary: finding_type.summary.to_owned(),
            evidence: Vec::new(),
            advice: Some(finding_type.advice.to_owned()),
        });
        finding.status = finding.status.max(status);
        if self.seen_lines.insert((finding_type.id, line.clone())) {
            finding.evidence.push(line);
        }
    }

    /// Reports a file that could not be read. `error` starts with its path.
    pub fn add_read_error(&mut self, error: &str) {
        self.add(UNREADABLE, Unknown, "cannot read", error);
    }

    /// Reports a syntax error, which fails the import.
    pub fn add_syntax_error(&mut self, location: &FileLocation, message: impl Display) {
        self.add(SYNTAX, Fail, location, message);
    }

    /// Reports that the value of `setting` is a placeholder, which fails the import.
    pub fn add_placeholder(&mut self, location: &FileLocation, setting: &str) {
        self.add(PLACEHOLDER, Fail, location, format!("{setting} is a placeholder"));
    }

    /// Warns that a setting or a host does not go into the cluster file.
    pub fn warn_not_imported(&mut self, location: &FileLocation, description: impl Display) {
        self.add(LEFT_OUT, Warn, location, description);
    }

    /// Reports that a file, or a document in it, was not read. This is a warning only if the user named the file.
    pub fn add_skipped_file(&mut self, input: &InputFile, reason: impl Display) {
        let status = if input.is_named_by_user { Warn } else { Skip };
        self.add(SKIPPED_FILE, status, &input.file.path, reason);
    }

    /// Returns the report, with the findings in the order of their ids.
    pub fn into_report(self, cluster_name: String) -> Report {
        // An import reads a cluster whose nodes have already joined.
        Report::new(cluster_name, Phase::PostJoin, self.by_id.into_values().collect())
    }
}

/// Whether any word of `message` would be redacted in a diff. A word that ends in a colon is a label, not a value.
fn may_contain_secret(message: &str) -> bool {
    message
        .split(' ')
        .filter(|word| !word.ends_with(':'))
        .any(|word| redact_secrets(word.as_bytes()).as_deref() != Some(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_finding_id_is_documented() {
        let docs = include_str!("../../../docs/import.md");
        for FindingType { id, .. } in ALL_FINDING_TYPES {
            assert!(docs.contains(&format!("`{id}`")), "{id}");
        }
    }
}
