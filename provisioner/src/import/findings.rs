//! What the audit has to say: one finding for each id, with a line of evidence for each place.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use joinwright_common::diff::showable;
use joinwright_model::report::Status::{self, Fail, Skip, Unknown, Warn};
use joinwright_model::report::{Finding, Phase, Report};
use joinwright_model::text_file::Place;

use super::Source;

pub struct Topic {
    id: &'static str,
    summary: &'static str,
    advice: &'static str,
}

macro_rules! topics {
    ($($name:ident $id:literal $summary:literal $advice:literal;)+) => {
        $(pub const $name: &Topic = &Topic { id: $id, summary: $summary, advice: $advice };)+
        #[cfg(test)]
        pub const ALL: &[&str] = &[$($id),+];
    };
}

topics! {
    UNREAD "import.unread" "some settings could not be read" "Add what is lacking, and import again.";
    SYNTAX "import.syntax" "a file has a syntax error" "Mend it, and import again.";
    PLACEHOLDER "import.placeholder" "a value was never filled in" "Put the value itself there. Templates are not run.";
    DISAGREEMENT "import.disagreement" "the files disagree" "Find out which is right, and check the cluster file.";
    MISSING "import.missing" "the cluster file is not complete" "Fill in each <missing>, or import the files that have it.";
    INVALID "import.invalid" "`validate` has something to say of the cluster file" "Edit the cluster file.";
    ASSUMED "import.assumed" "some values are in no file, and were assumed" "Check them before the first render.";
    LEFT_OUT "import.left-out" "some settings were not carried over" "A running node keeps them; a new one will lack them.";
    PASSED_OVER "import.passed-over" "some files are of no kind that import reads" "See which kinds it reads, in `joinwright import --help`.";
    KUBEADM "kubeadm.config" "today's kubeadm refuses these settings" "Run `kubeadm config migrate` with a release that reads the file, and mend the rest.";
    INITIAL_CLUSTER "etcd.initial-cluster" "the members' initial clusters are broken or differ" "Give each member the same list, as NAME=URL with commas between, and close any quote.";
    URLS "etcd.urls" "etcd refuses some of its URLs" "Listen on IP addresses, and write each URL as SCHEME://HOST:PORT.";
    REPEATS "etcd.repeats" "settings of etcd are given more than once" "Give each once. Since 3.4, etcd exits if a flag is also a variable.";
    TLS "etcd.tls" "etcd is reached without TLS, so anyone who can reach it can read every Secret" "Use https, with client certificates.";
    CONFIG "etcd.config" "etcd refuses or ignores some of its settings" "Mend each as its line says.";
    CLIENTS "etcd.clients" "a list of etcd's endpoints is not the list of its members" "List every member, and no other.";
    COUPLING "etcd.coupling" "the API server's unit requires the local etcd, so one member's death stops it" "Use Wants= or nothing.";
    ADOPTION "etcd.adoption" "`apply` will refuse members that would not come back on the rendered settings" "Change them, one at a time, or keep etcd yours with `etcd.mode: external`.";
    UNSUPPORTED "import.unsupported" "the cluster has something that a cluster file cannot describe" "Do not adopt it as it is.";
}

#[derive(Default)]
pub struct Findings {
    by_id: BTreeMap<&'static str, Finding>,
    said: BTreeSet<(&'static str, String)>,
}

impl Findings {
    /// Evidence that may hold a secret loses all but its place.
    pub fn add(&mut self, topic: &Topic, status: Status, place: impl Display, what: impl Display) {
        let what = format!("{:.500}", what.to_string());
        let is_harmless = what
            .split(' ')
            .all(|word| word.ends_with(':') || showable(word.as_bytes()).as_deref() == Some(word));
        let line = format!(
            "{place}: {}",
            if is_harmless {
                &what
            } else {
                "(hidden, since it may hold a secret)"
            }
        );
        let finding = self.by_id.entry(topic.id).or_insert_with(|| Finding {
            id: topic.id.to_owned(),
            status,
            summary: topic.summary.to_owned(),
            evidence: Vec::new(),
            advice: Some(topic.advice.to_owned()),
        });
        finding.status = finding.status.max(status);
        if self.said.insert((topic.id, line.clone())) {
            finding.evidence.push(line);
        }
    }

    pub fn unread(&mut self, why: &str) {
        self.add(UNREAD, Unknown, "cannot read", why);
    }

    pub fn syntax(&mut self, place: &Place, what: impl Display) {
        self.add(SYNTAX, Fail, place, what);
    }

    pub fn left_out(&mut self, place: &Place, what: impl Display) {
        self.add(LEFT_OUT, Warn, place, what);
    }

    pub fn passed_over(&mut self, source: &Source, why: impl Display) {
        self.add(
            PASSED_OVER,
            if source.is_named { Warn } else { Skip },
            &source.file.path,
            why,
        );
    }

    pub fn report(self, cluster: String) -> Report {
        Report::new(cluster, Phase::PostJoin, self.by_id.into_values().collect())
    }
}
