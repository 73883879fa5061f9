use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "pki.usages",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Each certificate may be used as it will be",
    why: "etcd presents its server and peer certificates as a client too. With server usage alone, members refuse each other \
          and the JSON gateway fails while /health answers.",
    fix: "Issue the certificate again, with both usages where it needs them.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    super::each(facts, "each has the usages that it needs", |entry, certificate| {
        let purpose = &entry.purpose;
        let lacking = [
            (
                purpose.is_authority && !certificate.may_sign_certificates,
                "signing certificates",
            ),
            (purpose.server && !certificate.for_servers, "server authentication"),
            (purpose.client && !certificate.for_clients, "client authentication"),
        ];
        let lacking = join(
            lacking.iter().filter(|(lacks, _)| *lacks).map(|(_, usage)| usage),
            " or ",
        );
        (!lacking.is_empty())
            .then(|| Verdict::fail(format!("{} is not for {lacking}", purpose.path), super::reissue(entry)))
    })
}

#[cfg(test)]
mod tests {
    use super::super::samples::with_leaf;
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn a_server_certificate_is_no_client_and_no_ca() {
        says(judge(&with_leaf(|_| ())), Pass, "");
        says(
            judge(&with_leaf(|leaf| leaf.purpose.client = true)),
            Fail,
            "leaf.crt is not for client authentication",
        );
        says(
            judge(&with_leaf(|leaf| leaf.purpose.is_authority = true)),
            Fail,
            "not for signing certificates",
        );
    }
}
