use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "pki.chain",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Each certificate comes from the CA beside it",
    why: "Certificates that are left from an earlier cluster have the right names and dates, and the wrong signature. kubeadm \
          stops at them, and etcd's members refuse each other.",
    fix: "Issue the certificate again from this cluster's CA.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    super::each(facts, "each is signed by its CA", |entry, certificate| {
        let ca_path = entry.purpose.authority_path.as_ref()?;
        if entry.authorities.is_empty() {
            let is_there = facts
                .certificates()
                .is_ok_and(|all| all.iter().any(|it| it.purpose.path == *ca_path));
            let (owner, state) = if is_there {
                ("pki.validity", "unusable")
            } else {
                ("drift.files", "missing")
            };
            return Some(FactError::after(owner, format!("{ca_path} is {state}")).into());
        }
        let chain = entry.chain.as_deref().ok()?;
        let issuer_in_file = |one: &&joinwright_common::x509::Certificate| {
            chain[1..]
                .iter()
                .find(|next| next.may_sign_certificates && one.is_issued_by(next))
        };
        let mut path = std::iter::successors(Some(certificate), issuer_in_file).take(chain.len());
        let is_signed = path.any(|one| entry.authorities.iter().any(|ca| one.is_issued_by(ca)));
        (!is_signed).then(|| {
            Verdict::fail(
                format!("{} was not signed by {ca_path}", entry.purpose.path),
                super::reissue(entry),
            )
        })
    })
}

#[cfg(test)]
mod tests {
    use super::super::samples::{entries, with_leaf};
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn a_ca_of_the_same_name_is_not_enough() {
        let other = || entries().remove(1).authorities;
        says(
            judge(&with_leaf(|leaf| leaf.authorities = other())),
            Fail,
            "leaf.crt was not signed by ca.crt",
        );
        says(
            judge(&with_leaf(|leaf| drop(leaf.authorities.splice(..0, other())))),
            Pass,
            "",
        );
    }

    #[test]
    fn without_its_ca_nothing_is_called_signed() {
        says(judge(&with_leaf(|leaf| leaf.authorities.clear())), Unknown, "ca.crt is");
    }
}
