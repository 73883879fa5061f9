//! Sets up and queries the etcd cluster that these tests use.
//!
//! The members are e1 at 10.77.0.1, e2 at 10.77.0.2, and so on. The control plane cp1 is only a client of etcd.
//! A host's *number* is the last byte of its address. Its *bundle* is the config files and keys rendered for it.

use joinwright_tests::{Host, Lab, cluster_file};
use serde_json::Value as Json;

/// The host numbers of e1 to e5. No test has more members.
pub const ALL_MEMBERS: [u8; 5] = [1, 2, 3, 4, 5];

/// The lab's two etcd releases. The current one is a release that the lab's kubeadm accepts.
pub const CURRENT_ETCD: &str = "current";
pub const ETCD_3_4: &str = "3.4";

/// The default data directory of etcd under systemd.
pub const DATA_DIR: &str = "/var/lib/etcd-data";

/// Returns a cluster file with this many etcd members, and cp1.
pub fn cluster_file_with_etcd_members(count: u8) -> String {
    let names: Vec<_> = (1..=count).map(|number| format!("e{number}")).collect();

    let mut nodes = Vec::new();
    for (name, number) in names.iter().zip(1..) {
        nodes.push((name.as_str(), number, "roles: etcd"));
    }
    nodes.push(("cp1", 11, "roles: control-plane"));
    cluster_file(&nodes)
}

/// Boots a newly installed host, installs etcd and applies the bundle. It does not start etcd.
///
/// `release` is `ETCD_3_4` or `CURRENT_ETCD`. An existing host is wiped first.
pub fn install_member<'a>(lab: &'a Lab, number: u8, release: &str) -> Host<'a> {
    let host = lab.boot(&format!("e{number}"), number);
    host.sh("systemctl disable --now kubelet containerd");
    host.sh(&format!("ln -sf /lab/programs/etcd/{release}/* /usr/bin/"));
    host.apply();
    host
}

/// Starts etcd on all of these hosts before it waits for any, because a unit is active only once etcd has a quorum.
pub fn start_etcd(hosts: &[&Host<'_>]) {
    for host in hosts {
        host.sh("systemctl enable --now --no-block etcd");
    }
    for host in hosts {
        host.wait_until("systemctl is-active etcd");
    }
}

/// Installs the first `N` members, and starts them as a new cluster.
pub fn start_cluster<'a, const N: usize>(lab: &'a Lab, release: &str) -> [Host<'a>; N] {
    let hosts: [_; N] = std::array::from_fn(|index| install_member(lab, index as u8 + 1, release));
    start_etcd(&hosts.each_ref());
    hosts
}

/// Boots cp1 and applies its bundle, which gives it etcd's client certificate.
pub fn install_client(lab: &Lab) -> Host<'_> {
    let host = lab.boot("cp1", 11);
    host.apply();
    host
}

/// Returns an etcdctl command whose only endpoint is this host's member.
pub fn etcdctl(host: &Host<'_>, arguments: &str) -> String {
    Host::etcdctl_command(&[host.number], arguments)
}

/// An entry of `etcdctl member list`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub name: String,
    /// In hex and without leading zeros, as the agent prints it.
    pub id: String,
}

/// Lists the members, sorted by name. It first waits for a linearizable read, so that the list is up to date.
pub fn list_members(host: &Host<'_>) -> Vec<Member> {
    let linearizable_read = etcdctl(host, "get none");
    let list = etcdctl(host, "member list");
    let output = host.wait_until(&format!("{linearizable_read} >/dev/null; {list}"));

    let mut members = Vec::new();
    for line in output.lines() {
        // A line starts with "ID, STATUS, NAME".
        let fields: Vec<_> = line.split(", ").collect();
        members.push(Member {
            name: fields[2].to_owned(),
            id: fields[0].trim_start_matches('0').to_owned(),
        });
    }
    members.sort();
    members
}

/// Returns the names of the members that this host lists, as in "e1 e2 e3".
pub fn member_names(host: &Host<'_>) -> String {
    joinwright_model::join(list_members(host).iter().map(|member| &member.name), " ")
}

/// Returns the id under which `queried` lists the member on `target`.
pub fn member_id(queried: &Host<'_>, target: &Host<'_>) -> String {
    let members = list_members(queried);
    let member = members.into_iter().find(|member| member.name == target.name);
    member.unwrap().id
}

/// Returns the JSON output of `joinwright-agent etcd status`.
pub fn etcd_status(host: &Host<'_>) -> Json {
    host.agent("etcd status -o json").json()
}

/// Makes this host's member the leader. The present leader must be among the host numbers in `endpoints`.
pub fn make_leader(host: &Host<'_>, endpoints: &[u8]) {
    let id = member_id(host, host);
    host.wait_until(&Host::etcdctl_command(endpoints, &format!("move-leader {id}")));
}

/// Adds an nftables rule for the packets that arrive at this host. It stays until `unblock_input` or a reboot.
///
/// `priority` is that of the rule's chain. A chain with a lower number runs earlier, and ordinary filters have 0.
pub fn block_input(host: &Host<'_>, priority: i8, rule: &str) {
    host.sh(&format!(
        "nft 'table inet cut {{ chain input {{ type filter hook input priority {priority}; {rule}; }}; }}'"
    ));
}

/// Makes `host` drop every packet from `sender`.
pub fn drop_packets_from(host: &Host<'_>, sender: &Host<'_>) {
    block_input(host, -5, &format!("ip saddr {} drop", sender.address()));
}

/// Removes every rule that `block_input` or `drop_packets_from` has added.
pub fn unblock_input(host: &Host<'_>) {
    host.sh("nft destroy table inet cut");
}
