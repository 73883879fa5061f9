//! Checks that each certificate can be parsed, and is within its validity period.

use joinwright_common::x509::{Certificate, ValidityStatus, format_timestamp};
use time::OffsetDateTime;

use super::common::{
    check_each_certificate, first_certificate, has_over_a_tenth_left, is_kubelet_certificate, reissue_advice,
};
use crate::checks::prelude::*;
use crate::facts::pki::CertificateFile;

pub const CHECK: Check = Check {
    id: "pki.validity",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "Every certificate is readable, is already valid, and has not expired",
    why: "kubeadm's certificates last a year, and a cluster that is not upgraded in that time stops working when they \
          expire. This check warns 30 days before a certificate expires.",
    fix: "For kubeadm's certificates, run `joinwright-agent converge` on each node. For those that joinwright issued, \
          for etcd and the agents:\n\
          1. On your workstation, run `joinwright secrets renew cluster.yaml`.\n\
          2. There, run `joinwright render cluster.yaml`.\n\
          3. Copy each node's new bundle (the files that `joinwright render` makes for it) to its host, and run \
          `joinwright-agent converge BUNDLE` there.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let now = *facts.now()?;
    let files = facts.certificates()?;
    let is_clock_behind = files.iter().any(|file| is_ca_that_starts_after(file, now));
    let dates_verdict = check_each_certificate(facts, "all are valid", |file, certificate| {
        // The kubelet renews its own certificate, at the latest when a tenth of the lifetime is left. So do not warn
        // earlier.
        if is_kubelet_certificate(file) && certificate.is_valid_at(now) && has_over_a_tenth_left(certificate, now) {
            return None;
        }
        check_dates(
            &file.spec.path,
            certificate,
            &renewal_advice(facts, file),
            now,
            is_clock_behind,
        )
    })?;

    let mut problems = Vec::new();
    if facts.expected.is_control_plane() && facts.expected.has_joined() {
        for (row, certificate) in facts
            .kubeadm_certificates()?
            .iter()
            .filter(|(row, _)| row.is_in_kubeconfig())
        {
            problems.extend(check_dates(
                row.path,
                certificate,
                kubeadm_renewal_advice(facts),
                now,
                is_clock_behind,
            ));
        }
    }
    for file in files {
        if let Err(reason) = &file.chain {
            let summary = format!("{} is unusable: {reason}", file.spec.path);
            problems.push(Verdict::fail(summary, reissue_advice(file)));
        }
    }
    // `or_worst_of` ignores `dates_verdict` unless `problems` is empty. So if that verdict is a problem too, which its
    // having advice shows, it must be in the list.
    if dates_verdict.advice.is_some() {
        problems.push(dates_verdict.clone());
    }
    Ok(dates_verdict.or_worst_of(problems))
}

fn is_ca_that_starts_after(file: &CertificateFile, time: OffsetDateTime) -> bool {
    file.spec.is_ca && first_certificate(file).is_some_and(|ca| ca.not_before > time)
}

fn check_dates(
    path: &str,
    certificate: &Certificate,
    renewal_advice: &str,
    now: OffsetDateTime,
    is_clock_behind: bool,
) -> Option<Verdict> {
    let end = format_timestamp(certificate.not_after);
    match certificate.validity_at(now) {
        ValidityStatus::Valid => None,
        ValidityStatus::Expiring => {
            let verdict = Verdict::warn("certificates are about to expire", renewal_advice);
            Some(verdict.with_evidence(format!("{path} expires at {end}")))
        }
        ValidityStatus::Expired => {
            let verdict = Verdict::fail("certificates have expired", renewal_advice);
            Some(verdict.with_evidence(format!("{path} expired at {end}")))
        }
        ValidityStatus::NotYetValid => {
            let advice = "Correct the clock on this host, or on the machine that issued the certificates.";
            let start = format_timestamp(certificate.not_before);
            let evidence = format!(
                "{path} is valid from {start}, but this host's clock shows {}",
                format_timestamp(now)
            );
            let mut verdict = Verdict::fail("certificates are not valid yet", advice).with_evidence(evidence);
            if is_clock_behind {
                verdict = verdict.explained_by_check("host.clock");
            }
            Some(verdict)
        }
    }
}

fn kubeadm_renewal_advice(facts: &Facts) -> &'static str {
    if facts.expected.has_bundle() {
        "Run `joinwright-agent converge` on each node."
    } else {
        "Run `kubeadm certs renew all`, and restart the control plane's pods."
    }
}

fn renewal_advice(facts: &Facts, file: &CertificateFile) -> String {
    if file.spec.is_ca {
        "A CA cannot be renewed in place: issue it again with the same key, or build a new cluster.".to_owned()
    } else if file.spec.path.starts_with("/etc/kubernetes") {
        kubeadm_renewal_advice(facts).to_owned()
    } else if is_kubelet_certificate(file) && facts.expected.has_bundle() {
        "Once it has expired, run `joinwright-agent converge` on this host. Until then, see `journalctl -u kubelet`."
            .to_owned()
    } else {
        reissue_advice(file)
    }
}

#[cfg(test)]
mod tests {
    use super::super::samples::{ca_and_leaf, day, worker_with_leaf};
    use super::*;
    use crate::checks::fixture::*;

    fn check_on_day(number: i64) -> FactResult<Verdict> {
        evaluate(&given!(worker(); certificates = ca_and_leaf(), now = day(number)))
    }

    #[test]
    fn the_status_depends_on_the_date() {
        assert_verdict(check_on_day(-1), Fail, "leaf.crt is valid from 2030-01-01");
        assert_verdict(check_on_day(300), Pass, "2 certificates");
        assert_verdict(check_on_day(340), Warn, "leaf.crt expires at 2031-01-01");
        assert_verdict(check_on_day(366), Fail, "leaf.crt expired at 2031-01-01");
    }

    #[test]
    fn a_file_without_a_certificate_fails() {
        let facts = worker_with_leaf(|leaf| leaf.chain = Err("it is empty".into()));
        assert_verdict(evaluate(&facts), Fail, "leaf.crt is unusable: it is empty");
    }
}
