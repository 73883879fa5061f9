//! One host in the lab.

use std::time::{Duration, Instant};

use crate::ran::report_if_slow;
use crate::{Checked, Lab, Ran};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Host<'a> {
    pub lab: &'a Lab,
    pub name: String,
    pub number: u8,
}

impl Host<'_> {
    pub fn address(&self) -> String {
        format!("10.77.0.{}", self.number)
    }

    fn control(&self, command: &str) {
        self.lab
            .control(
                format!("lab {command} {}", self.name),
                &[command, &self.name, &self.number.to_string()],
            )
            .exits(0);
    }

    pub fn cut_power(&self) {
        self.control("down");
    }

    pub fn reboot(&self) {
        self.cut_power();
        self.control("up");
    }

    pub fn reinstall(&self) {
        self.control("wipe");
        self.control("up");
        self.sh(&format!("echo '{}' >>/etc/hosts", crate::cluster::ENDPOINT_IN_HOSTS));
    }

    /// Runs a bash script as root. It stops at the first command that fails.
    pub fn run(&self, script: &str) -> Ran {
        let limit = (PATIENCE * 2).as_secs().to_string();
        self.lab.control(
            format!("on {}: {script}", self.name),
            &[
                "on", &self.name, "timeout", &limit, "bash", "-euo", "pipefail", "-c", script,
            ],
        )
    }

    /// The trimmed output of a script that must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script).exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn wait_until(&self, script: &str) -> String {
        let start = Instant::now();
        loop {
            let ran = self.run(script);
            if ran.code == Some(0) {
                report_if_slow(start, &format!("on {}, waiting until: {script}", self.name));
                return ran.stdout.trim().to_owned();
            }
            assert!(
                start.elapsed() < PATIENCE,
                "never came true: {ran}\n{}",
                self.run("journalctl -n 40 --no-pager").stdout
            );
            // A long wait polls less often, which leaves the CPUs to what it is waiting for.
            std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(1)));
        }
    }

    /// Waits until the check fails. Unlike `! joinwright-agent check`, that does not come true if the command breaks.
    #[track_caller]
    pub fn wait_until_it_fails(&self, check: &str) {
        self.wait_until(&format!(
            "(joinwright-agent check --only {check} || echo exit $?) | grep -x 'exit 1'"
        ));
    }

    /// As `systemctl is-active` has it, such as `inactive`.
    #[track_caller]
    pub fn state_of_unit(&self, unit: &str) -> String {
        self.sh(&format!("systemctl show --value -p ActiveState {unit}"))
    }

    pub fn bundle(&self) -> String {
        format!("/lab/share/out/nodes/{}", self.name)
    }

    /// Asserts that `diagnose` finds each of these messages in what the script prints, whether or not that fails.
    #[track_caller]
    pub fn logs(&self, script: &str, ids: &[&str]) {
        let log = self.sh(&format!(
            "({script}) >/run/log.txt 2>&1 </dev/null || true; tail -n 30 /run/log.txt"
        ));
        let found = self.agent("diagnose /run/log.txt --no-check -o json").json();
        let is_found = |id: &&str| {
            found["messages"]
                .as_array()
                .is_some_and(|all| all.iter().any(|it| it["id"] == *id))
        };
        assert!(ids.iter().all(is_found), "wanted {ids:?}: {found:#}\n{log}");
    }

    /// Runs a script of the fault gallery.
    #[track_caller]
    pub fn suffer(&self, fault: &str, cp1: &Self) {
        self.sh(&format!(
            "ME={}; CP1_ID={}; CONFIG=/etc/containerd/config.toml
             put() {{ mkdir -p \"$(dirname \"$1\")\"; printf -- \"$2\\n\" >>\"$1\"; }}
             {fault}",
            self.name,
            cp1.sh("cat /etc/machine-id")
        ));
    }

    pub fn agent(&self, arguments: &str) -> Ran {
        self.run(&format!("joinwright-agent {arguments}"))
    }

    /// Applies this host's bundle, and returns whether that changed anything.
    #[track_caller]
    pub fn apply(&self) -> bool {
        self.agent(&format!("apply {} -o json", self.bundle())).exits(0).json()["changed"]
            .as_bool()
            .unwrap()
    }

    /// Installs the agent's unit, and starts it.
    #[track_caller]
    pub fn serve(&self) {
        self.sh("cp /lab/share/bin/joinwright-agent /usr/local/bin/; cp /lab/share/joinwright-agent.service /etc/systemd/system/
                 systemctl enable --now joinwright-agent");
    }

    /// Turns on `firewalld`, `ufw`, `nftables` or `iptables`, now and at boot, with SSH open and nothing else.
    #[track_caller]
    pub fn turn_on(&self, firewall: &str) {
        self.sh(match firewall {
            "firewalld" => "systemctl enable --now firewalld; firewall-cmd --state",
            "ufw" => "ufw allow 22/tcp; ufw --force enable",
            "nftables" => {
                "cat >/etc/nftables.conf <<END
flush ruleset
table inet filter {
  chain input {
    type filter hook input priority filter; policy drop;
    ct state established,related accept
    iif lo accept
    meta l4proto { icmp, ipv6-icmp } accept
    iif eth0 tcp dport ssh accept
  }
  chain forward { type filter hook forward priority filter; policy drop; }
}
END
                systemctl enable --now nftables"
            }
            // As RHEL's iptables-services ships it.
            "iptables" => {
                r"printf '%s\n' '*filter' '-A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT' '-A INPUT -i lo -j ACCEPT' \
                    '-A INPUT -p tcp --dport 22 -j ACCEPT' '-A '{INPUT,FORWARD}' -j REJECT --reject-with icmp-host-prohibited' COMMIT |
                    install -D -m 600 /dev/stdin /etc/sysconfig/iptables
                  printf '%s\n' [Service] Type=oneshot RemainAfterExit=yes 'ExecStart=iptables-restore /etc/sysconfig/iptables' \
                    [Install] WantedBy=multi-user.target >/etc/systemd/system/iptables.service
                  systemctl enable --now iptables"
            }
            other => panic!("the lab has no {other}"),
        });
    }

    /// Whether this host can connect to a port of `to`, on which something is made to listen.
    #[track_caller]
    pub fn reaches(&self, to: &Self, port: u16) -> bool {
        let is_listening = format!("ss -Hltn sport = {port} | grep -q .");
        to.sh(&format!(
            "{is_listening} || systemd-run --unit listener socat TCP-LISTEN:{port},fork,reuseaddr /dev/null"
        ));
        to.wait_until(&is_listening);
        let connected = self
            .run(&format!(
                "socat /dev/null TCP:{}:{port},connect-timeout=2",
                to.address()
            ))
            .code
            == Some(0);
        to.run("systemctl stop listener; systemctl reset-failed listener");
        connected
    }

    #[track_caller]
    pub fn check(&self, arguments: &str) -> Checked {
        self.check_with("", arguments)
    }

    /// `prefix` stands before the command, as `env A=1` or `setpriv` would.
    #[track_caller]
    pub fn check_with(&self, prefix: &str, arguments: &str) -> Checked {
        let ran = self.run(&format!("{prefix} joinwright-agent check -o json {arguments}"));
        Checked::of(&ran, arguments)
    }

    /// For a state that is on its way.
    #[track_caller]
    pub fn check_when_settled(&self) -> Checked {
        self.check_when_settled_with("")
    }

    #[track_caller]
    pub fn check_when_settled_with(&self, arguments: &str) -> Checked {
        self.check(&format!("--wait {}s {arguments}", PATIENCE.as_secs()))
    }

    /// Every file, link, folder and live value that `apply` might touch, one a line.
    pub fn state(&self) -> String {
        // The user tools leave their lock and backups behind. Pods' interfaces come and go by themselves.
        self.sh(r#"
            set -f
            ours="( -path /var/lib/* ! -path /var/lib/etcd* ) -prune -o -name .pwd.lock -o -regex /etc/[a-z]*- -o"
            find /etc /usr/lib/sysctl.d /var/lib $ours -printf '%p %y %m %U:%G %l\n' | sort
            find /etc /usr/lib/sysctl.d $ours -type f -exec sha256sum {} + | sort -k2
            hostname
            sysctl -ar 'forward|accept_r|bridge-nf' | grep -vF .conf.veth"#)
    }
}
