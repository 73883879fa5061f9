//! Advice that the identity checks share.

use joinwright_model::numbered_steps;

/// The steps that replace the machine-id of the host `name`.
pub fn new_machine_id_advice(name: &str) -> String {
    numbered_steps(
        &format!("To get a new machine-id, on {name}:"),
        [
            "Remove /etc/machine-id and /var/lib/dbus/machine-id.",
            "Run `systemd-machine-id-setup`.",
            "Reboot.",
        ],
    )
}
