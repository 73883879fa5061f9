//! Checks the owner, group and mode of each private key.

use super::common::check_each_certificate;
use crate::checks::prelude::*;
use crate::facts::expected::ExpectedState;
use crate::facts::pki::{CertificateFile, FilePermissions};

pub const CHECK: Check = Check {
    id: "pki.modes",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryTenthRun,
    title: "Each key can be read by the user that needs it, and by nobody else",
    why: "Anyone who can read the key of a CA or of an etcd client controls the cluster. etcd runs as its own user, \
          and does not start if only root can read its keys.",
    fix: "Run the `chmod` or `chown` command that the finding gives. For the keys that joinwright installed, \
          `joinwright-agent apply BUNDLE` also restores the owner and the mode.",
    preconditions: &[],
    evaluate,
};

const OTHERS_READ_OR_WRITE: u32 = 0o006;
const GROUP_READ_OR_WRITE: u32 = 0o060;
const GROUP_READ: u32 = 0o040;

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    check_each_certificate(facts, "no key is open to other users", |file, _| {
        check_key_access(&facts.expected, file)
    })
}

fn check_key_access(expected: &ExpectedState, file: &CertificateFile) -> Option<Verdict> {
    let path = file.spec.key_path.as_ref()?;
    let permissions = file.key.as_ref()?.permissions.as_ref()?;
    let reader = file.spec.key_reader;
    let chmod_advice = format!("Run `chmod 600 {path}`.");

    let problem = if permissions.mode & OTHERS_READ_OR_WRITE != 0 {
        Verdict::fail(format!("{path} is open to every user"), chmod_advice)
    } else if let Some(user) = reader
        && !is_readable_by(permissions, user)
    {
        let advice = expected.advise_manual_fix_or_apply(&format!("Run `chown {user} {path}`"));
        Verdict::fail(format!("the user {user} cannot read {path}"), advice)
    } else if is_open_to_other_group(permissions, reader) {
        Verdict::warn(
            format!("{path} is open to the group {}", permissions.group),
            chmod_advice,
        )
    } else {
        return None;
    };
    Some(problem.with_evidence(format!(
        "it belongs to {}:{}, with mode {:04o}",
        permissions.owner, permissions.group, permissions.mode
    )))
}

/// Whether `user` owns the file, or can read it through the group of the same name.
fn is_readable_by(permissions: &FilePermissions, user: &str) -> bool {
    permissions.owner == user || (permissions.group == user && permissions.mode & GROUP_READ != 0)
}

/// Whether the key is open to a group other than `root` and the group of `reader`, the user who needs the key.
fn is_open_to_other_group(permissions: &FilePermissions, reader: Option<&str>) -> bool {
    permissions.mode & GROUP_READ_OR_WRITE != 0 && permissions.group != "root" && reader != Some(&permissions.group)
}

#[cfg(test)]
mod tests {
    use super::super::samples::worker_with_leaf;
    use super::*;
    use crate::checks::fixture::*;

    /// Checks a key that root owns.
    fn check_with(mode: u32, group: &str, reader: Option<&'static str>) -> FactResult<Verdict> {
        evaluate(&worker_with_leaf(|leaf| {
            leaf.spec.key_reader = reader;
            leaf.key.as_mut().unwrap().permissions = Some(FilePermissions {
                mode,
                owner: "root".into(),
                group: group.into(),
            });
        }))
    }

    #[test]
    fn too_much_and_too_little_access_both_fail() {
        assert_verdict(check_with(0o600, "root", None), Pass, "");
        assert_verdict(check_with(0o644, "root", None), Fail, "mode 0644");
        assert_verdict(
            check_with(0o600, "root", Some("etcd")),
            Fail,
            "the user etcd cannot read leaf.key",
        );
    }

    #[test]
    fn a_key_may_be_shared_with_the_group_of_the_user_that_needs_it() {
        assert_verdict(check_with(0o640, "etcd", Some("etcd")), Pass, "");
        assert_verdict(check_with(0o640, "root", Some("etcd")), Fail, "cannot read");
        assert_verdict(check_with(0o640, "users", None), Warn, "open to the group users");
    }
}
