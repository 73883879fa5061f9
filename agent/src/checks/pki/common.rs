//! Helpers that the checks of certificates share.

use joinwright_common::x509::Certificate;
use joinwright_model::numbered_steps;
use joinwright_model::paths::KUBEADM_SETTINGS;
use time::OffsetDateTime;

use crate::checks::prelude::*;
use crate::facts::pki::CertificateFile;

/// Runs `check` on the first certificate of each file. If it finds no problem, the summary ends with `pass_summary`.
///
/// A file that has no usable certificate is left out, because `pki.validity` reports it.
pub fn check_each_certificate(
    facts: &Facts,
    pass_summary: &str,
    check: impl Fn(&CertificateFile, &Certificate) -> Option<Verdict>,
) -> FactResult<Verdict> {
    let files = facts.certificates()?;
    if files.is_empty() {
        return Ok(Verdict::skip("the host has no certificates yet"));
    }

    let mut checked = 0;
    let mut problems = Vec::new();
    for file in files {
        if let Some(certificate) = first_certificate(file) {
            checked += 1;
            problems.extend(check(file, certificate));
        }
    }
    let summary = format!("{}: {pass_summary}", pluralise(checked, "certificate"));
    Ok(Verdict::pass(summary).or_worst_of(problems))
}

/// The file's own certificate, which comes before any intermediate CAs.
pub fn first_certificate(file: &CertificateFile) -> Option<&Certificate> {
    file.chain.as_ref().ok()?.first()
}

/// Whether this is the kubelet's certificate, which the kubelet requests and renews itself.
pub fn is_kubelet_certificate(file: &CertificateFile) -> bool {
    file.spec.path.starts_with("/var/lib/kubelet")
}

/// Whether more than a tenth of the lifetime is left. The kubelet asks for a new certificate by then at the latest.
pub fn has_over_a_tenth_left(certificate: &Certificate, now: OffsetDateTime) -> bool {
    let lifetime = certificate.not_after - certificate.not_before;
    let remaining = certificate.not_after - now;
    remaining * 10 > lifetime
}

/// How to replace a certificate, which depends on who issued it.
pub fn reissue_advice(file: &CertificateFile) -> String {
    let path = &file.spec.path;
    if file.spec.is_ca {
        return "Restore the CA from the cluster's secrets, or from a backup.".to_owned();
    }
    if let Some(name) = kubeadm_certificate_name(path) {
        return format!(
            "Move {path} and its key aside, and run `kubeadm init phase certs {name} --config {KUBEADM_SETTINGS}`. \
             If that file is missing or has no InitConfiguration, use a config that has the cluster's settings and \
             this node's address."
        );
    }
    if is_kubelet_certificate(file) {
        return "Reset the node, and join it again.".to_owned();
    }
    if file.spec.is_from_enrolment {
        return format!(
            "Run `joinwright-agent renew-certificate --force`, which works until the certificate expires. If that fails: {}",
            crate::pool::bootstrap_again_advice()
        );
    }
    numbered_steps(
        "To renew the bundle's certificates:",
        [
            "Where you keep the cluster file, run `joinwright secrets renew`.",
            "There, run `joinwright render`.",
            "Deliver the new bundle to this host.",
        ],
    )
}

/// kubeadm's name for a certificate in its directory, such as `etcd-peer` for etcd/peer.crt.
fn kubeadm_certificate_name(path: &str) -> Option<String> {
    let stem = path.strip_prefix("/etc/kubernetes/pki/")?.strip_suffix(".crt")?;
    Some(stem.replace('/', "-"))
}
