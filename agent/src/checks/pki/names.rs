use joinwright_common::x509::AltName;

use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "pki.names",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Each server certificate names what its callers ask for",
    why: "A caller refuses a certificate that lacks the address or name it dialled, and etcd refuses a peer whose certificate \
          lacks its source address. It happens when a host's address changes, or an old certificate is left in place.",
    fix: "Issue the certificate again.",
    preconditions: &[],
    judge,
};

fn covers(listed: &AltName, wanted: &AltName) -> bool {
    let (AltName::Dns(listed), AltName::Dns(wanted)) = (listed, wanted) else {
        return listed == wanted;
    };
    let wildcard = wanted.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    [Some(wanted), wildcard.as_ref()]
        .into_iter()
        .flatten()
        .any(|name| name.eq_ignore_ascii_case(listed))
}

fn judge(facts: &Facts) -> Fact<Verdict> {
    super::each(facts, "each has the names that it needs", |entry, certificate| {
        let listed = &certificate.alt_names;
        let lacking = join(
            entry
                .purpose
                .names
                .iter()
                .filter(|wanted| !listed.iter().any(|name| covers(name, wanted))),
            ", ",
        );
        (!lacking.is_empty()).then(|| {
            Verdict::fail(
                format!("{} is not valid for {lacking}", entry.purpose.path),
                super::reissue(entry),
            )
            .because(format!("it names {}", join(listed, ", ")))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::super::samples::with_leaf;
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn a_missing_name_is_shown_beside_those_present() {
        says(judge(&with_leaf(|_| ())), Pass, "");
        let facts = with_leaf(|leaf| leaf.purpose.names.push(AltName::Dns("api.example".into())));
        says(
            judge(&facts),
            Fail,
            "leaf.crt is not valid for api.example\nit names 192.0.2.21",
        );
    }

    #[test]
    fn a_wildcard_covers_one_label() {
        let wildcard = |name: &str| covers(&AltName::Dns("*.Example".into()), &AltName::Dns(name.into()));
        assert!(wildcard("api.example") && !wildcard("a.b.example") && !wildcard("example"));
    }
}
