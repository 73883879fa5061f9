use joinwright_common::x509::{Lifetime, date};

use crate::checks::prelude::*;
use crate::facts::pki::Entry;

pub const CHECK: Check = Check {
    id: "pki.validity",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Every certificate is readable, has started, and has not expired",
    why: "kubeadm's certificates last a year, and a cluster that is not upgraded in that time stops all at once. It warns \
          30 days ahead.",
    fix: "For kubeadm's certificates, run `kubeadm certs renew all` and restart the control plane's pods. For the bundle's, \
           run `joinwright secrets renew` and `render`, then deliver the bundles.",
    preconditions: &[],
    judge,
};

fn renew(entry: &Entry) -> String {
    match entry.purpose.is_authority {
        true => "A CA cannot be renewed in place: issue it again with the same key, or build a new cluster.".to_owned(),
        false if entry.purpose.path.starts_with("/etc/kubernetes") => {
            "Run `kubeadm certs renew all`, and restart the control plane's pods.".into()
        }
        false => super::reissue(entry),
    }
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    let (now, entries) = (*facts.now()?, facts.certificates()?);
    let clock_is_behind = entries
        .iter()
        .any(|entry| entry.purpose.is_authority && entry.chain.iter().flatten().take(1).any(|ca| ca.not_before > now));
    let dated = super::each(facts, "all are valid", |entry, certificate| {
        let (path, end) = (&entry.purpose.path, date(certificate.not_after));
        Some(match certificate.lifetime_at(now) {
            Lifetime::Valid => return None,
            // The kubelet renews its own with a tenth to a third of its life left.
            Lifetime::Expiring
                if path.starts_with("/var/lib/kubelet")
                    && (certificate.not_after - now) * 10 > certificate.not_after - certificate.not_before =>
            {
                return None;
            }
            Lifetime::Expiring => Verdict::warn("certificates are about to expire", renew(entry))
                .because(format!("{path} expires at {end}")),
            Lifetime::Expired => {
                Verdict::fail("certificates have expired", renew(entry)).because(format!("{path} expired at {end}"))
            }
            Lifetime::NotYetValid => Verdict {
                blocked_by: clock_is_behind.then_some("host.clock"),
                ..Verdict::fail(
                    "certificates are not valid yet",
                    "Correct the clock here, or on the machine that issued them.",
                )
                .because(format!(
                    "{path} starts at {}, and it is {} here",
                    date(certificate.not_before),
                    date(now)
                ))
            },
        })
    })?;
    let unreadable = entries.iter().filter_map(|entry| {
        Some(Verdict::fail(
            format!("{} is unusable: {}", entry.purpose.path, entry.chain.as_ref().err()?),
            super::reissue(entry),
        ))
    });
    let dated_problem = dated.advice.is_some().then(|| dated.clone());
    Ok(dated.unless(unreadable.chain(dated_problem)))
}

#[cfg(test)]
mod tests {
    use super::super::samples::*;
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn a_life_runs_from_early_to_expired() {
        let on = |number| judge(&given!(worker(); certificates = entries(), now = day(number)));
        says(on(-1), Fail, "leaf.crt starts at 2030-01-01");
        says(on(300), Pass, "2 certificates");
        says(on(340), Warn, "leaf.crt expires at 2031-01-01");
        says(on(366), Fail, "leaf.crt expired at 2031-01-01");
        says(
            judge(&with_leaf(|leaf| leaf.chain = Err("it is empty".into()))),
            Fail,
            "leaf.crt is unusable: it is empty",
        );
    }
}
