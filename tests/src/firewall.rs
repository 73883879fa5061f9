//! Enables a firewall on a host as its administrator would, and tests with real connections what gets through.

use crate::Host;

const ENABLE_FIREWALLD: &str = "systemctl enable --now firewalld; firewall-cmd --state";

const ENABLE_UFW: &str = "ufw allow 22/tcp; ufw --force enable";

const ENABLE_NFTABLES: &str = "cat >/etc/nftables.conf <<END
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
systemctl enable --now nftables";

/// Imitates the rules and the unit of RHEL's package iptables-services.
const ENABLE_IPTABLES: &str = "install -D -m 600 /dev/stdin /etc/sysconfig/iptables <<END
*filter
-A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT
-A INPUT -i lo -j ACCEPT
-A INPUT -p tcp --dport 22 -j ACCEPT
-A INPUT -j REJECT --reject-with icmp-host-prohibited
-A FORWARD -j REJECT --reject-with icmp-host-prohibited
COMMIT
END
cat >/etc/systemd/system/iptables.service <<END
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=iptables-restore /etc/sysconfig/iptables
[Install]
WantedBy=multi-user.target
END
systemctl enable --now iptables";

impl Host<'_> {
    /// Turns on `firewalld`, `ufw`, `nftables` or `iptables`, now and at boot, with only SSH open.
    #[track_caller]
    pub fn enable_firewall(&self, firewall: &str) {
        let script = match firewall {
            "firewalld" => ENABLE_FIREWALLD,
            "ufw" => ENABLE_UFW,
            "nftables" => ENABLE_NFTABLES,
            "iptables" => ENABLE_IPTABLES,
            other => panic!("the lab has no firewall called {other}"),
        };
        self.sh(script);
    }

    /// Returns whether this host can connect to a TCP port of `target`.
    ///
    /// If nothing listens on that port, this starts a listener there, and stops it afterwards.
    #[track_caller]
    pub fn reaches(&self, target: &Self, port: u16) -> bool {
        let is_listening = format!("ss -Hltn sport = {port} | grep -q .");
        let start_listener = format!("systemd-run --unit listener socat TCP-LISTEN:{port},fork,reuseaddr /dev/null");
        target.sh(&format!("{is_listening} || {start_listener}"));
        target.wait_until(&is_listening);

        let address = target.address();
        let attempt = self.run(&format!("socat /dev/null TCP:{address}:{port},connect-timeout=2"));

        target.run("systemctl stop listener; systemctl reset-failed listener");
        attempt.has_succeeded()
    }
}
