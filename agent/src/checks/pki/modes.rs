use crate::checks::prelude::*;

pub const CHECK: Check = Check {
    id: "pki.modes",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Slow,
    title: "Keys are readable by those who need them, and nobody else",
    why: "Whoever reads a CA's or an etcd client's key owns the cluster. etcd runs as its own user, and does not start if its \
          keys belong to root.",
    fix: "Use chmod and chown. For the bundle's files, `apply` does.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    super::each(facts, "no key is open to others", |entry, _| {
        let (path, access) = (entry.purpose.key_path.as_ref()?, entry.key.as_ref()?.access.as_ref()?);
        let state = format!(
            "it belongs to {}:{}, with mode {:04o}",
            access.owner, access.group, access.mode
        );
        let verdict = match entry.purpose.reader {
            _ if access.mode & 0o006 != 0 => Verdict::fail(
                format!("{path} is open to every user"),
                format!("Run `chmod 600 {path}`."),
            ),
            Some(reader) if access.owner != reader && (access.group != reader || access.mode & 0o040 == 0) => {
                Verdict::fail(
                    format!("the user {reader} cannot read {path}"),
                    facts.expected.or_apply(&format!("Run `chown {reader} {path}`")),
                )
            }
            reader if access.mode & 0o060 != 0 && access.group != "root" && reader != Some(&access.group) => {
                Verdict::warn(
                    format!("{path} is open to the group {}", access.group),
                    format!("Run `chmod 600 {path}`."),
                )
            }
            _ => return None,
        };
        Some(verdict.because(state))
    })
}

#[cfg(test)]
mod tests {
    use super::super::samples::with_leaf;
    use super::*;
    use crate::checks::fixture::*;

    #[test]
    fn too_open_and_too_closed_both_fail() {
        says(judge(&with_leaf(|_| ())), Pass, "");
        says(
            judge(&with_leaf(|leaf| {
                leaf.key.as_mut().unwrap().access.as_mut().unwrap().mode = 0o644
            })),
            Fail,
            "mode 0644",
        );
        says(
            judge(&with_leaf(|leaf| leaf.purpose.reader = Some("etcd"))),
            Fail,
            "the user etcd cannot read leaf.key",
        );
    }

    #[test]
    fn a_group_counts_only_if_it_is_the_readers() {
        let shared_with = |group: &str, reader| {
            judge(&with_leaf(|leaf| {
                leaf.purpose.reader = reader;
                leaf.key.as_mut().unwrap().access = Some(crate::facts::pki::Access {
                    mode: 0o640,
                    owner: "root".into(),
                    group: group.into(),
                });
            }))
        };
        says(shared_with("etcd", Some("etcd")), Pass, "");
        says(shared_with("root", Some("etcd")), Fail, "cannot read");
        says(shared_with("users", None), Warn, "open to the group users");
    }
}
