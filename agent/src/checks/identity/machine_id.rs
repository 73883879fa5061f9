use crate::checks::prelude::*;
use crate::facts::identity::MACHINE_ID;

pub const CHECK: Check = Check {
    id: "identity.machine-id",
    gates: Gate::FROM_HOST,
    schedule: Schedule::Frequent,
    title: "The machine-id is present and sound",
    why: "The kubelet reports it as the Node's identity, which is how a clone is told from a reinstalled host. systemd \
          derives the MAC addresses of tunnel interfaces and the DHCP client id from it.",
    fix: "Remove /etc/machine-id and /var/lib/dbus/machine-id, run `systemd-machine-id-setup`, and reboot.",
    preconditions: &[],
    judge,
};

fn judge(facts: &Facts) -> Fact<Verdict> {
    let machine = facts.machine()?;
    let fault = match machine.id.as_deref() {
        None => "is missing",
        Some("" | "uninitialized") => "is empty",
        Some(id) if id.len() != 32 || !id.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
            "is not 32 hexadecimal digits"
        }
        Some(id) if id.bytes().all(|digit| digit == b'0') => "is all zeros",
        Some(_) if machine.id_is_transient => {
            let summary = format!("{MACHINE_ID} is not stored, and will change at the next boot");
            return Ok(Verdict::warn(summary, "Run `systemd-machine-id-setup --commit`."));
        }
        // systemd asks that the id not be shown to others.
        Some(id) => {
            return Ok(Verdict::pass(format!(
                "the machine-id is sound, and begins with {}",
                &id[..8]
            )));
        }
    };
    let stale = machine
        .dbus_id
        .as_ref()
        .filter(|copy| machine.id.as_ref() != Some(copy));
    Ok(Verdict::fail(format!("{MACHINE_ID} {fault}"), CHECK.fix)
        .citing(stale.map(|_| "/var/lib/dbus/machine-id holds another, which systemd would copy")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixture::*;
    use crate::facts::identity::Machine;

    #[test]
    fn an_unsound_id_is_named() {
        let with = |id: &str, id_is_transient| {
            judge(&given!(worker(); machine = Machine { id: Some(id.into()), id_is_transient, ..Machine::default() }))
        };
        says(with(&"ab".repeat(16), false), Pass, "abababab");
        says(with(&"ab".repeat(16), true), Warn, "not stored");
        says(with("uninitialized", false), Fail, "is empty");
        says(with(&"é".repeat(16), false), Fail, "not 32 hexadecimal digits");
        says(with(&"0".repeat(32), false), Fail, "all zeros");
    }
}
