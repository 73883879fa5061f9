//! One host in the lab (a test's network of simulated hosts): its power, and running scripts on it.

use std::time::{Duration, Instant};

use crate::cluster::ENDPOINT_HOSTS_LINE;
use crate::command::report_if_slow;
use crate::{CommandOutput, Lab};

/// How long a test waits for a condition. Only a failing test waits this long.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

/// How long one script may run. This leaves room for a `converge` that waits while three other nodes are upgraded.
const SCRIPT_TIMEOUT: Duration = WAIT_TIMEOUT.saturating_mul(4);

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A simulated Linux host, with its own disk, network and systemd.
pub struct Host<'a> {
    pub lab: &'a Lab,
    /// The host's name in the lab, and its node's name in the cluster file.
    pub name: String,
    /// The *host number*, which is the last part of the addresses 10.77.0.N and fd00:77::N.
    pub number: u8,
}

impl Host<'_> {
    /// Returns the host's IPv4 address.
    pub fn address(&self) -> String {
        format!("10.77.0.{}", self.number)
    }

    /// Runs a command of `tests/lab/lab` for this host, such as `up`.
    pub(crate) fn lab_command(&self, command: &str) {
        let label = format!("lab {command} {}", self.name);
        let number = self.number.to_string();
        self.lab.run_lab_script(label, &[command, &self.name, &number]).exits(0);
    }

    /// Kills every process of the host. Its disk stays, and a virtual machine loses its page cache.
    pub fn cut_power(&self) {
        self.lab_command("down");
    }

    /// Cuts the power if the host is running, and boots it.
    pub fn reboot(&self) {
        self.cut_power();
        self.lab_command("up");
    }

    /// From its next boot on, the host has to ask a DHCP server for its address. [`Self::address`] is then wrong.
    pub fn use_dhcp(&self) {
        self.lab_command("use_dhcp");
    }

    /// Cuts the power, and deletes the host's disk.
    pub fn wipe(&self) {
        self.lab_command("wipe");
    }

    /// Wipes the host's disk, and boots it as a newly installed host that can resolve the API endpoint.
    pub fn reinstall(&self) {
        self.wipe();
        self.lab_command("up");
        self.add_endpoint_to_hosts_file();
    }

    pub(crate) fn add_endpoint_to_hosts_file(&self) {
        self.sh(&format!("echo '{ENDPOINT_HOSTS_LINE}' >>/etc/hosts"));
    }

    /// Runs a bash script as root. The script stops at the first command that fails.
    ///
    /// A failure does not panic: the caller asserts on the result, or uses [`Self::sh`].
    pub fn run(&self, script: &str) -> CommandOutput {
        let label = format!("on {}: {script}", self.name);
        let seconds = SCRIPT_TIMEOUT.as_secs().to_string();
        self.lab.run_lab_script(
            label,
            &[
                "on", &self.name, "timeout", &seconds, "bash", "-euo", "pipefail", "-c", script,
            ],
        )
    }

    /// Runs a script that must succeed, and returns its trimmed output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script).exits(0).stdout.trim().to_owned()
    }

    /// Runs a script again and again until it succeeds, and returns its trimmed output.
    #[track_caller]
    pub fn wait_until(&self, script: &str) -> String {
        let start = Instant::now();
        loop {
            let output = self.run(script);
            if output.has_succeeded() {
                report_if_slow(start, &format!("on {}, waiting until: {script}", self.name));
                return output.stdout.trim().to_owned();
            }
            assert!(
                start.elapsed() < WAIT_TIMEOUT,
                "timed out waiting: {output}\n{}",
                self.run("journalctl -n 40 --no-pager").stdout
            );

            // A long wait polls less often, which leaves the CPUs to what it is waiting for.
            let interval = (start.elapsed() / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
            std::thread::sleep(interval);
        }
    }

    /// Returns a systemd unit's state as `systemctl is-active` prints it, such as `inactive`.
    #[track_caller]
    pub fn state_of_unit(&self, unit: &str) -> String {
        self.sh(&format!("systemctl show --value -p ActiveState {unit}"))
    }

    /// Breaks something on this host by running `fault`, one of the scripts in tests/scenarios/stacked/faults.rs.
    ///
    /// The script may use:
    /// - `$ME`, this host's name;
    /// - `$CP1_ID`, the machine id of the control plane `cp1`, for a fault that makes this host look like a clone;
    /// - `$CONFIG`, the path of containerd's config;
    /// - `put FILE TEXT`, which appends a line to a file, and creates its directory. `TEXT` is a format for `printf`.
    #[track_caller]
    pub fn inject_fault(&self, fault: &str, cp1: &Self) {
        let name = &self.name;
        let cp1_machine_id = cp1.sh("cat /etc/machine-id");
        self.sh(&format!(
            r#"ME={name}
               CP1_ID={cp1_machine_id}
               CONFIG=/etc/containerd/config.toml
               put() {{
                 mkdir -p "$(dirname "$1")"
                 printf -- "$2\n" >>"$1"
               }}
               {fault}"#
        ));
    }

    /// Lists every file, link, directory and live setting that `joinwright-agent apply` might touch, one on each line.
    ///
    /// Tests compare two such lists to prove that a command changed nothing, or that everything was restored.
    pub fn dump_state(&self) -> String {
        // The first `find` prints each path's type, mode, owner and link target. The second prints the files' hashes.
        // The list leaves out:
        // - everything in /var/lib except etcd's data;
        // - /etc/.pwd.lock and backups such as /etc/passwd-, which useradd leaves behind;
        // - the sysctls of the pods' interfaces, which come and go by themselves.
        self.sh(r#"
            set -f
            ignored="( -path /var/lib/* ! -path /var/lib/etcd* ) -prune -o -name .pwd.lock -o -regex /etc/[a-z]*- -o"
            find /etc /usr/lib/sysctl.d /var/lib $ignored -printf '%p %y %m %U:%G %l\n' | sort
            find /etc /usr/lib/sysctl.d $ignored -type f -exec sha256sum {} + | sort -k2
            hostname
            sysctl -ar 'forward|accept_r|bridge-nf' | grep -vF .conf.veth"#)
    }
}
