//! Checks that /etc/machine-id is valid, and will survive a reboot.

use crate::checks::prelude::*;
use crate::pool::machine_id::{MACHINE_ID, replacement_advice};

pub const CHECK: Check = Check {
    id: "identity.machine-id",
    must_pass_in_bootstrap: Gate::FROM_HOST_SETUP_ONWARDS,
    daemon_schedule: Schedule::EveryRun,
    title: "The host has a valid machine-id",
    why: "The kubelet reports /etc/machine-id in its Node, which lets the agent tell a clone from a reinstalled host. \
          systemd also uses the machine-id to derive the DHCP client id, and the MAC addresses of tunnel interfaces.",
    fix: "To get a new machine-id, on this host:\n\
          1. Remove /etc/machine-id and /var/lib/dbus/machine-id.\n\
          2. Run `systemd-machine-id-setup`.\n\
          3. Reboot.",
    preconditions: &[],
    evaluate,
};

fn evaluate(facts: &Facts) -> FactResult<Verdict> {
    let host_ids = facts.machine_ids()?;
    let id = match validate(host_ids.id.as_deref()) {
        Ok(id) => id,
        Err(problem) => {
            let advice = replacement_advice(&facts.expected.name);
            let mut verdict = Verdict::fail(format!("{MACHINE_ID} {problem}"), advice);
            if host_ids.dbus_id.is_some() && host_ids.dbus_id != host_ids.id {
                verdict =
                    verdict.with_evidence("/var/lib/dbus/machine-id has a different id, which systemd would copy");
            }
            return Ok(verdict);
        }
    };

    if host_ids.id_is_transient {
        let summary = format!("{MACHINE_ID} is not stored on disk, and will change at the next boot");
        return Ok(Verdict::warn(summary, "Run `systemd-machine-id-setup --commit`."));
    }
    // systemd treats the id as confidential, so only its start is shown.
    let prefix = &id[..8];
    Ok(Verdict::pass(format!(
        "the machine-id is valid, and begins with {prefix}"
    )))
}

/// Returns the id if it is valid. The error completes a sentence that starts with the file's name.
fn validate(id: Option<&str>) -> Result<&str, &'static str> {
    match id {
        None => Err("is missing"),
        Some("" | "uninitialized") => Err("is empty"),
        Some(id) if id.len() != 32 || !id.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
            Err("is not 32 hexadecimal digits")
        }
        Some(id) if id.bytes().all(|digit| digit == b'0') => Err("is all zeros"),
        Some(id) => Ok(id),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::identity::MachineIds;

    fn check_with(id: &str, id_is_transient: bool) -> FactResult<Verdict> {
        let ids = MachineIds {
            id: Some(id.into()),
            id_is_transient,
            ..MachineIds::default()
        };
        evaluate(&given!(worker(); machine_ids = ids))
    }

    #[test]
    fn the_finding_says_what_is_wrong_with_the_id() {
        assert_verdict(check_with(&"ab".repeat(16), false), Pass, "abababab");
        assert_verdict(check_with(&"ab".repeat(16), true), Warn, "not stored");
        assert_verdict(check_with("uninitialized", false), Fail, "is empty");
        assert_verdict(check_with(&"é".repeat(16), false), Fail, "not 32 hexadecimal digits");
        assert_verdict(check_with(&"0".repeat(32), false), Fail, "all zeros");
    }
}
