//! Checks that each certificate is signed by its CA, using the CA certificate on this host.

use joinwright_common::x509::Certificate;

use super::common::{check_each_certificate, reissue_advice};
use crate::checks::prelude::*;
use crate::facts::pki::CertificateFile;

pub const CHECK: Check = Check {
    id: "pki.chain",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "Each certificate is signed by its CA on this host",
    why: "Certificates that are left from an earlier cluster have the right names and dates, but the wrong signature. \
          kubeadm stops when it finds them, and etcd's members refuse each other.",
    fix: "Issue the certificate again from this cluster's CA. The check's output gives the steps, which depend on \
          whether kubeadm or joinwright issued it.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    check_each_certificate(facts, "each is signed by its CA", |file, certificate| {
        check_signature(facts, file, certificate)
    })
}

fn check_signature(facts: &Facts, file: &CertificateFile, certificate: &Certificate) -> Option<Verdict> {
    let ca_path = file.spec.ca_path.as_ref()?;
    if file.ca_certificates.is_empty() {
        return Some(ca_is_unavailable(facts, ca_path).into());
    }

    let intermediates = &file.chain.as_ref().ok()?[1..];
    if has_path_to_ca(certificate, intermediates, &file.ca_certificates) {
        return None;
    }
    let summary = format!("{} was not signed by {ca_path}", file.spec.path);
    Some(Verdict::fail(summary, reissue_advice(file)))
}

/// The error for a CA that could not be loaded. It names the check that reports the cause.
fn ca_is_unavailable(facts: &Facts, ca_path: &str) -> FactError {
    let exists = facts
        .certificates()
        .is_ok_and(|files| files.iter().any(|file| file.spec.path == ca_path));
    if exists {
        FactError::explained_by_check("pki.validity", format!("{ca_path} is unusable"))
    } else {
        FactError::explained_by_check("drift.files", format!("{ca_path} is missing"))
    }
}

/// Whether one of `cas` has signed `leaf`, directly or through `intermediates`.
fn has_path_to_ca(leaf: &Certificate, intermediates: &[Certificate], cas: &[Certificate]) -> bool {
    let mut certificate = leaf;
    // The number of steps is limited, because the intermediates may sign themselves or each other.
    for _ in 0..=intermediates.len() {
        if cas.iter().any(|ca| certificate.is_issued_by(ca)) {
            return true;
        }
        let issuer = intermediates
            .iter()
            .find(|candidate| candidate.may_sign_certificates && certificate.is_issued_by(candidate));
        match issuer {
            Some(issuer) => certificate = issuer,
            None => return false,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::super::samples::{new_leaf, worker_with_leaf};
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn another_ca_with_the_same_name_is_not_accepted() {
        let facts = worker_with_leaf(|leaf| leaf.ca_certificates = new_leaf().ca_certificates);
        assert_verdict(evaluate(&facts), Fail, "leaf.crt was not signed by ca.crt");
    }

    #[test]
    fn any_of_the_cas_in_a_file_is_accepted() {
        let other_ca = new_leaf().ca_certificates.remove(0);
        let facts = worker_with_leaf(|leaf| leaf.ca_certificates.insert(0, other_ca));
        assert_verdict(evaluate(&facts), Pass, "");
    }

    #[test]
    fn the_status_is_unknown_without_the_ca() {
        let facts = worker_with_leaf(|leaf| leaf.ca_certificates.clear());
        assert_verdict(evaluate(&facts), Unknown, "ca.crt is");
    }
}
