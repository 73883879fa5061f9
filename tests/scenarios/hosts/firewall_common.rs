//! Set-up steps and assertions that the firewall tests share.
//!
//! A *ban* is an administrator's rule that drops packets because of the remote address. `apply` must never override it.
//! Rules are *live* if they are in the kernel now, and *saved* if they are loaded at boot.

use joinwright_tests::{CheckRun, CommandOutput, Host, Lab};

use crate::two_node_cluster_file;

/// The arguments of `check` that select the checks which read the firewall's rules. `firewall.reachable` is left out,
/// because it connects to the other node, which many tests do not boot.
pub const RULE_CHECKS: &str = "--only firewall --skip firewall.reachable";

/// The file from which iptables.service loads its rules at boot.
pub const IPTABLES_FILE: &str = "/etc/sysconfig/iptables";

/// The address of the host `banned`, which is in the nodes' subnet but is not a node.
pub const BANNED_ADDRESS: &str = "10.77.0.66";

pub const API_SERVER_PORT: u16 = 6443;
pub const ETCD_CLIENT_PORT: u16 = 2379;

/// One port in the range of the Services' node ports.
pub const NODE_PORT: u16 = 30080;

/// Returns the cluster file of cp1 and w1 with `network.nodeSubnets`, so that `apply` opens ports to all of `subnet`.
pub fn cluster_file_with_node_subnet(subnet: &str) -> String {
    two_node_cluster_file().replace("cni: flannel", &format!("nodeSubnets: {subnet}"))
}

/// Makes a lab whose node subnet includes every lab host, so that only a ban keeps one out.
pub fn lab_with_node_subnet() -> Lab {
    Lab::with_cluster_file(&cluster_file_with_node_subnet("10.77.0.0/24"))
}

/// Boots and returns cp1, whose firewall is tested, and two clients: `banned`, which is not a node, and the worker w1.
pub fn boot_cp1_and_clients(lab: &Lab) -> [Host<'_>; 3] {
    // Each number is the last byte of the host's address.
    [lab.boot("cp1", 11), lab.boot("banned", 66), lab.boot("w1", 21)]
}

/// Runs `apply` with the host's bundle and `options`, for a test that looks at its output or exit code.
pub fn run_apply(host: &Host<'_>, options: &str) -> CommandOutput {
    host.agent(&format!("apply {} {options}", host.bundle()))
}

/// Checks the firewall's rules against the host's bundle, which need not have been applied.
#[track_caller]
pub fn check_rules_with_bundle(host: &Host<'_>) -> CheckRun {
    host.check(&format!("--bundle {} {RULE_CHECKS}", host.bundle()))
}

/// Edits the saved iptables rules with a sed script, and loads them.
#[track_caller]
pub fn edit_and_load_iptables_file(host: &Host<'_>, sed_script: &str) {
    host.sh(&format!(
        "sed -i '{sed_script}' {IPTABLES_FILE}
         iptables-restore {IPTABLES_FILE}"
    ));
}

/// Bans an address as the administrator would, both live and for the next boot.
pub fn ban(host: &Host<'_>, firewall: &str, address: &str) {
    // In the two files that sed edits, the ban goes after the rule that allows SSH.
    match firewall {
        "firewalld" => {
            let rule = format!("rule family=ipv4 source address={address} drop");
            host.sh(&format!(
                "firewall-cmd --add-rich-rule '{rule}'
                 firewall-cmd --permanent --add-rich-rule '{rule}'"
            ));
        }
        "ufw" => {
            host.sh(&format!("ufw deny from {address}"));
        }
        "nftables" => {
            host.sh(&format!(
                "sed -i '/dport ssh/a ip saddr {address} drop' /etc/nftables.conf
                 nft -f /etc/nftables.conf"
            ));
        }
        "iptables" => edit_and_load_iptables_file(host, &format!("/--dport 22/a -A INPUT -s {address} -j DROP")),
        other => panic!("the lab has no {other}"),
    }
}

/// Asserts that `banned` is kept out of `host`, that `allowed` gets in, and that `check` and `apply` find nothing to
/// do. It then reboots `host`, and asserts the same again.
#[track_caller]
pub fn assert_ban_holds(host: &Host<'_>, banned: &Host<'_>, allowed: &Host<'_>) {
    assert_ban_holds_now(host, banned, allowed, "before the reboot");
    host.reboot();
    assert_ban_holds_now(host, banned, allowed, "after the reboot");
}

#[track_caller]
fn assert_ban_holds_now(host: &Host<'_>, banned: &Host<'_>, allowed: &Host<'_>, when: &str) {
    host.check(RULE_CHECKS).assert_clean();
    for port in [API_SERVER_PORT, NODE_PORT] {
        assert!(
            !banned.reaches(host, port),
            "the banned host reaches port {port} {when}"
        );
    }
    for port in [API_SERVER_PORT, NODE_PORT] {
        assert!(
            allowed.reaches(host, port),
            "the allowed host does not reach port {port} {when}"
        );
    }
    run_apply(host, "--dry-run").exits(0);
}

/// Imitates a pod at 10.244.0.2, with a network namespace named `pod` behind the interface cni0.
pub fn add_pod(host: &Host<'_>) {
    host.sh("ip netns add pod
             ip link add cni0 type veth peer name eth0 netns pod
             ip addr add 10.244.0.1/24 dev cni0
             ip link set cni0 up
             ip -n pod addr add 10.244.0.2/24 dev eth0
             ip -n pod link set eth0 up
             ip -n pod route add default via 10.244.0.1");
}

/// Adds a pod that listens on port 80, and a rule like kube-proxy's that forwards `NODE_PORT` to the pod.
pub fn add_pod_behind_node_port(host: &Host<'_>) {
    add_pod(host);

    let rules = format!("type nat hook prerouting priority -100; tcp dport {NODE_PORT} dnat to 10.244.0.2:80;");
    host.sh(&format!(
        "nft 'table ip service {{ chain in {{ {rules} }}; }}'
         systemd-run ip netns exec pod socat TCP-LISTEN:80,fork /dev/null"
    ));
    host.wait_until("ip netns exec pod ss -Hltn sport = 80 | grep -q .");
}
