//! Checks that each certificate's key usages allow what it is used for.

use joinwright_common::x509::Certificate;

use super::common::{check_each_certificate, reissue_advice};
use crate::checks::prelude::*;
use crate::facts::pki::Entry;

pub const CHECK: Check = Check {
    id: "pki.usages",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Each certificate has the key usages that it needs",
    why: "etcd also uses its server and peer certificates as a client. If they allow only server authentication, the \
          members refuse each other, and the JSON gateway fails although /health answers.",
    fix: "Issue the certificate again, for both server and client authentication if it needs both.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    check_each_certificate(facts, "each has the usages that it needs", check_usages)
}

fn check_usages(file: &Entry, certificate: &Certificate) -> Option<Verdict> {
    let purpose = &file.purpose;
    let mut missing = Vec::new();
    if purpose.is_authority && !certificate.may_sign_certificates {
        missing.push("signing certificates");
    }
    if purpose.server && !certificate.for_servers {
        missing.push("server authentication");
    }
    if purpose.client && !certificate.for_clients {
        missing.push("client authentication");
    }
    if missing.is_empty() {
        return None;
    }

    let summary = format!("{} cannot be used for {}", purpose.path, missing.join(" or "));
    Some(Verdict::fail(summary, reissue_advice(file)))
}

#[cfg(test)]
mod tests {
    use super::super::samples::worker_with_leaf;
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn a_server_certificate_cannot_be_used_as_a_client_or_a_ca() {
        says(judge(&worker_with_leaf(|_| ())), Pass, "");

        let as_client = worker_with_leaf(|leaf| leaf.purpose.client = true);
        says(
            judge(&as_client),
            Fail,
            "leaf.crt cannot be used for client authentication",
        );

        let as_ca = worker_with_leaf(|leaf| leaf.purpose.is_authority = true);
        says(judge(&as_ca), Fail, "cannot be used for signing certificates");
    }
}
