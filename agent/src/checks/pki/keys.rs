//! Checks that each private key matches its certificate.

use joinwright_common::x509::Certificate;

use super::common::check_each_certificate;
use crate::checks::prelude::*;
use crate::facts::pki::CertificateFile;

pub const CHECK: Check = Check {
    id: "pki.keys",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "Each key matches its certificate",
    why: "If a certificate is replaced without its key, the server keeps running, but fails at its next restart. The \
          keys that joinwright issued can be restored from the node's bundle (the files that `joinwright render` \
          makes for it).",
    fix: "Restore the matching certificate and key. If they come from the bundle, run `joinwright-agent apply BUNDLE`.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    check_each_certificate(facts, "each key on this host matches", check_key)
}

/// Returns a failure if the key is wrong, missing or unusable. `None` if it matches, or if the host need not have it.
fn check_key(file: &CertificateFile, certificate: &Certificate) -> Option<Verdict> {
    let key_path = file.spec.key_path.as_ref()?;
    let summary = match &file.key.as_ref()?.public_key {
        Ok(public_key) if *public_key == certificate.public_key => return None,
        Ok(_) => format!("{key_path} is not the key of {}", file.spec.path),
        Err(reason) => format!("{key_path} is unusable: {reason}"),
    };
    Some(Verdict::fail(summary, CHECK.fix))
}

#[cfg(test)]
mod tests {
    use super::super::samples::{new_leaf, worker_with_leaf};
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn the_key_of_another_certificate_fails() {
        assert_verdict(evaluate(&worker_with_leaf(|_| ())), Pass, "");

        let facts = worker_with_leaf(|leaf| leaf.key = new_leaf().key);
        assert_verdict(evaluate(&facts), Fail, "leaf.key is not the key of leaf.crt");
    }
}
