//! Checks that the files on the host match those in the bundle.

use joinwright_model::bundle::{FileKind, ManifestEntry};
use joinwright_model::paths::{
    BOOTSTRAP_TOKEN, CALICO_CNI, HOSTNAME, KUBEADM_CONFIG, KUBEADM_REJOIN, KUBEADM_SETTINGS, MODULES_CONF,
    PROXY_DROP_IN, PROXY_ENV, REGISTRY_MIRRORS, SYSCTL_CONF,
};

use crate::checks::prelude::*;
use crate::facts::installed_files::{Drift, DriftedFile};

pub const CHECK: Check = Check {
    id: "drift.files",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "The installed files match the bundle",
    why: "This check compares the host's files with the node's bundle (the files that `joinwright render` makes for \
          it). An etcd.conf that differs on one host, or a CA that `kubeadm reset` removed, breaks the cluster with \
          errors that point elsewhere. If another check covers a file's settings, a change to that file is only a \
          warning here. A replaced certificate is not reported, because the `pki` checks test certificates.",
    fix: "Run `joinwright-agent apply BUNDLE`. To keep a change, make it in the cluster file and render again.",
    preconditions: &[Precondition::HasBundle],
    evaluate,
};

/// Other checks test the effect of these files.
const CHECKED_ELSEWHERE: [&str; 3] = [HOSTNAME, SYSCTL_CONF, MODULES_CONF];
/// A node that has joined runs without these files.
const NEEDED_TO_JOIN: [&str; 4] = [KUBEADM_CONFIG, KUBEADM_REJOIN, KUBEADM_SETTINGS, BOOTSTRAP_TOKEN];
/// These files and directories only affect image pulls.
const NEEDED_TO_PULL: [&str; 3] = [PROXY_ENV, PROXY_DROP_IN, REGISTRY_MIRRORS];

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let has_joined = facts.expected.has_joined();

    let mut problems = Vec::new();
    for drifted_file in facts.drifted_files()? {
        if !is_ignored(drifted_file, has_joined) {
            let summary = "the host's files differ from the bundle";
            let verdict = Verdict::fail_or_warn(is_failure(drifted_file, has_joined), summary, CHECK.fix);
            problems.push(verdict.with_evidence(describe(drifted_file)));
        }
    }

    let files = pluralise(facts.expected.bundle_files().len(), "file");
    Ok(Verdict::pass(format!("the bundle's {files} are installed")).or_worst_of(problems))
}

/// Whether a difference is normal, or is left to the pki checks.
fn is_ignored(DriftedFile { file, drift }: &DriftedFile, has_joined: bool) -> bool {
    let path = file.path.as_str();
    // Calico writes its own CNI config once it runs.
    if has_joined && path == CALICO_CNI {
        return true;
    }

    let is_leaf_certificate_or_key = matches!(file.kind, FileKind::Certificate | FileKind::Key);
    // The kind `Authority` covers the CAs' certificates and keys, and the service-account key pair.
    let is_ca_key = file.kind == FileKind::Authority && path.ends_with("ca.key");
    match drift {
        Drift::Missing => false,
        Drift::Content => is_leaf_certificate_or_key,
        Drift::Mode(_) => is_leaf_certificate_or_key || is_ca_key,
    }
}

/// Whether a difference is a failure, and not only a warning.
fn is_failure(DriftedFile { file, drift }: &DriftedFile, has_joined: bool) -> bool {
    !matches!(drift, Drift::Mode(_)) && is_essential(file, has_joined)
}

/// Whether a missing or changed `file` is a failure: the node cannot work without it, and no other check covers it.
fn is_essential(file: &ManifestEntry, has_joined: bool) -> bool {
    let path = file.path.as_str();
    // A `Block` is joinwright's marked section in a shared file, such as /etc/hosts.
    let is_checked_elsewhere = file.kind == FileKind::Block || CHECKED_ELSEWHERE.contains(&path);
    let was_only_for_join = has_joined && NEEDED_TO_JOIN.contains(&path);
    let is_only_for_pulls = NEEDED_TO_PULL.iter().any(|parent| file.path.is_within(parent));
    !(is_checked_elsewhere || was_only_for_join || is_only_for_pulls)
}

fn describe(DriftedFile { file, drift }: &DriftedFile) -> String {
    let path = file.path.as_str();
    match drift {
        Drift::Missing if file.kind == FileKind::Block => format!("{path} lacks joinwright's block"),
        Drift::Missing => format!("{path} is missing"),
        Drift::Content => format!("{path} differs"),
        Drift::Mode(mode) => format!("{path} has mode {mode:04o}, not {}", file.mode),
    }
}
