//! Checks that each certificate's key usages allow what it is used for.

use joinwright_common::x509::Certificate;

use super::common::{check_each_certificate, reissue_advice};
use crate::checks::prelude::*;
use crate::facts::pki::CertificateFile;

pub const CHECK: Check = Check {
    id: "pki.usages",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "Each certificate has the key usages that it needs",
    why: "etcd also presents its server and peer certificates when it acts as a client. If they allow only server \
          authentication, the members refuse each other, and etcd's JSON gateway (its HTTP API, which the agent uses) \
          fails although /health answers.",
    fix: "Issue the certificate again, with the missing usage. The finding gives the steps, which depend on whether \
          kubeadm or joinwright issued it.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    check_each_certificate(facts, "each has the usages that it needs", check_usages)
}

fn check_usages(file: &CertificateFile, certificate: &Certificate) -> Option<Verdict> {
    // `spec` says what the certificate must be valid for.
    let spec = &file.spec;
    let mut missing = Vec::new();
    if spec.is_ca && !certificate.may_sign_certificates {
        missing.push("signing certificates");
    }
    if spec.server_auth && !certificate.allows_server_auth {
        missing.push("server authentication");
    }
    if spec.client_auth && !certificate.allows_client_auth {
        missing.push("client authentication");
    }
    if missing.is_empty() {
        return None;
    }

    let summary = format!("{} cannot be used for {}", spec.path, missing.join(" or "));
    Some(Verdict::fail(summary, reissue_advice(file)))
}

#[cfg(test)]
mod tests {
    use super::super::samples::worker_with_leaf;
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn a_server_certificate_cannot_be_used_as_a_client_or_a_ca() {
        assert_verdict(evaluate(&worker_with_leaf(|_| ())), Pass, "");

        let as_client = worker_with_leaf(|leaf| leaf.spec.client_auth = true);
        assert_verdict(
            evaluate(&as_client),
            Fail,
            "leaf.crt cannot be used for client authentication",
        );

        let as_ca = worker_with_leaf(|leaf| leaf.spec.is_ca = true);
        assert_verdict(evaluate(&as_ca), Fail, "cannot be used for signing certificates");
    }
}
