//! Checks the subject alternative names of each server certificate.

use joinwright_common::x509::{AltName, Certificate};

use super::common::{check_each_certificate, reissue_advice};
use crate::checks::prelude::*;
use crate::facts::pki::CertificateFile;

pub const CHECK: Check = Check {
    id: "pki.names",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "Each server certificate has the names and addresses that its clients use",
    why: "A client refuses a certificate that lacks the address or name that it connected to. An etcd member also \
          refuses another member whose certificate lacks the address that it connects from. This happens when a \
          host's address changes, or when an old certificate is left in place.",
    fix: "Issue the certificate again, with the missing names. The finding gives the steps, which depend on whether \
          kubeadm or joinwright issued it.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    check_each_certificate(facts, "each has the names that it needs", check_names)
}

fn check_names(file: &CertificateFile, certificate: &Certificate) -> Option<Verdict> {
    let alt_names = &certificate.alt_names;
    let is_covered = |required: &AltName| alt_names.iter().any(|alt_name| covers(alt_name, required));
    let missing: Vec<_> = file.spec.names.iter().filter(|name| !is_covered(name)).collect();
    if missing.is_empty() {
        return None;
    }

    let summary = format!("{} is not valid for {}", file.spec.path, join(missing, ", "));
    let evidence = format!("it names {}", join(alt_names, ", "));
    Some(Verdict::fail(summary, reissue_advice(file)).with_evidence(evidence))
}

/// Whether a certificate with `alt_name` is valid for `required`. A wildcard matches exactly one label.
fn covers(alt_name: &AltName, required: &AltName) -> bool {
    let (AltName::Dns(pattern), AltName::Dns(name)) = (alt_name, required) else {
        return alt_name == required;
    };
    if pattern.eq_ignore_ascii_case(name) {
        return true;
    }
    name.split_once('.')
        .is_some_and(|(_, domain)| pattern.eq_ignore_ascii_case(&format!("*.{domain}")))
}

#[cfg(test)]
mod tests {
    use super::super::samples::worker_with_leaf;
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn a_missing_name_is_reported_with_those_that_the_certificate_has() {
        assert_verdict(evaluate(&worker_with_leaf(|_| ())), Pass, "");

        let facts = worker_with_leaf(|leaf| leaf.spec.names.push(AltName::Dns("api.example".into())));
        assert_verdict(
            evaluate(&facts),
            Fail,
            "leaf.crt is not valid for api.example\nit names 192.0.2.21",
        );
    }

    #[test]
    fn a_wildcard_covers_one_label() {
        let wildcard_covers = |name: &str| covers(&AltName::Dns("*.Example".into()), &AltName::Dns(name.into()));
        assert!(wildcard_covers("api.example"));
        assert!(!wildcard_covers("a.b.example"));
        assert!(!wildcard_covers("example"));
    }
}
